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

#[track_caller]
fn check(page: &str, fresh: &str) {
    let path = ochre_testkit::workspace_root().join(page);
    if env::var_os("OCHRE_RENEW_DOCS").is_some() {
        fs::write(&path, fresh).unwrap();
    }
    let is_fresh = fs::read_to_string(path).is_ok_and(|text| text.lines().eq(fresh.lines()));
    assert!(is_fresh, "{page} differs from its table: run `cargo xtask docs`, and commit the page");
}
