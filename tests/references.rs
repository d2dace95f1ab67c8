//! The pages of the manual that are generated from tables. `cargo xtask docs` runs these tests to renew them.

use std::{env, fs};

#[test]
fn the_command_reference_is_fresh() {
    check("docs/commands.md", &ochre_engine::reference());
}

#[test]
fn the_parameter_reference_is_fresh() {
    check("docs/parameters.md", &ochre_config::reference());
}

#[test]
fn the_chart_shows_the_current_figures() {
    let figures = fs::read_to_string(ochre_testkit::workspace_root().join("docs/benchmarks.md")).unwrap();
    check("docs/speed.svg", &chart(&figures));
}

const CHARTED: &str = "GET, depth 1; GET, depth 16; GET, depth 64; SET, depth 1; SET, depth 16; SET, depth 64; \
    SET with everysec, depth 16; HSET, depth 16; SADD, depth 16; ZADD, depth 16; XADD, depth 16; \
    script of one GET, depth 16; GET over TLS, depth 16; GET of 100KB, depth 1";

/// A bar for each of those rows of the table of speeds, as long as its ratio.
fn chart(figures: &str) -> String {
    let (left, top, pitch, unit) = (210, 48, 24, 130);
    let mut bars = String::new();
    for (index, name) in CHARTED.split("; ").enumerate() {
        let mut rows = figures.lines().map(|line| Vec::from_iter(line.split('|').map(str::trim)));
        let row = rows.find(|cells| cells.get(1) == Some(&name)).expect(name);
        let ratio: f64 = row[5].split(' ').next().unwrap().parse().expect(name);
        let (y, width) = (top + index * pitch, (ratio * unit as f64) as usize);
        bars += &format!(
            r##"<text x="{}" y="{y}" dy="13" text-anchor="end">{name}</text>
<rect x="{left}" y="{y}" width="{width}" height="17" rx="2" fill="#e0a03e"/>
<text x="{}" y="{y}" dy="13">{ratio:.2}×</text>
"##,
            left - 8,
            left + width.max(unit) + 6,
        );
    }
    let (par, bottom) = (left + unit, top + CHARTED.split("; ").count() * pitch);
    let height = bottom + 28;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="sans-serif" font-size="13" fill="#27211a">
<rect width="100%" height="100%" rx="8" fill="#f6f3ed"/>
<text x="20" y="28" font-size="15" font-weight="bold">Requests per second of the server's CPU time, on one core</text>
{bars}<path d="M{par} {top} v-6 V{bottom}" stroke="#27211a" stroke-dasharray="4 3"/>
<text x="{par}" y="{bottom}" dy="15" text-anchor="middle">the faster of Redis 8.8 and Valkey 9.1</text>
</svg>
"##
    )
}

#[track_caller]
fn check(page: &str, fresh: &str) {
    let path = ochre_testkit::workspace_root().join(page);
    if env::var_os("OCHRE_RENEW_DOCS").is_some() {
        fs::write(&path, fresh).unwrap();
    }
    let is_fresh = fs::read_to_string(path).is_ok_and(|text| text.lines().eq(fresh.lines()));
    assert!(is_fresh, "{page} differs from its table: run `cargo xtask docs`, and commit the page");
}
