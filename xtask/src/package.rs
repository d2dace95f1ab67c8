//! `cargo xtask package`: a tarball and a .deb, for machines like this one.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};
use ochre_testkit::workspace_root;

use crate::{built, cargo, output_of, run_cargo};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Package this binary, instead of making a release build
    #[arg(long, value_name = "PATH")]
    ochre: Option<PathBuf>,
    /// Where the packages go [default: target/packages]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Make only this one
    #[arg(long)]
    only: Option<Kind>,
    /// Who answers for the .deb
    #[arg(long, value_name = "NAME <EMAIL>", default_value = "Local build <root@localhost>")]
    maintainer: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Tarball,
    Deb,
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let build = || run_cargo("build --release --locked --bin ochre").and_then(|()| built("release", "ochre"));
    let ochre = options.ochre.clone().map_or_else(build, Ok)?;
    let out = options.out.clone().map_or_else(|| built("packages", ""), Ok)?;
    fs::create_dir_all(&out).with_context(|| format!("cannot create {out:?}"))?;
    if options.only != Some(Kind::Deb) {
        println!("{}", tarball(&ochre, &out)?.display());
    }
    if options.only != Some(Kind::Tarball) {
        println!("{}", deb(&ochre, &out, &options.maintainer)?.display());
    }
    Ok(())
}

/// Its one folder is laid out as /usr/local is.
fn tarball(ochre: &Path, out: &Path) -> anyhow::Result<PathBuf> {
    let (stage, name) = (tempfile::tempdir()?, format!("ochre-{VERSION}-linux-{ARCH}"));
    let (prefix, path) = (stage.path().join(&name), out.join(format!("{name}.tar.gz")));
    fill_prefix(ochre, &prefix, "site-functions")?;
    put(
        &prefix,
        "lib/systemd/system/ochre.service",
        source("packaging/ochre.service")?.replace("/usr/", "/usr/local/"),
    )?;
    put(&prefix, "share/doc/ochre/ochre.conf", source("packaging/ochre.conf")?)?;
    open_to_all(stage.path())?;
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--file"]);
    output_of(tar.arg(&path).arg("--directory").arg(stage.path()).arg(name)).and(Ok(path))
}

fn deb(ochre: &Path, out: &Path, maintainer: &str) -> anyhow::Result<PathBuf> {
    let architecture = output_of(Command::new("dpkg").arg("--print-architecture"));
    let architecture = architecture.context("a .deb takes dpkg; `--only tarball` does not")?;
    let (stage, architecture) = (tempfile::tempdir()?, architecture.trim());
    let root = stage.path();
    fill_prefix(ochre, &root.join("usr"), "vendor-completions")?;
    put(root, "lib/systemd/system/ochre.service", source("packaging/ochre.service")?)?;
    put(root, "etc/ochre/ochre.conf", source("packaging/ochre.conf")?)?;
    let licences = "Or, at your option, under the Apache License 2.0: /usr/share/common-licenses/Apache-2.0\n\
        \nThe libraries in the program have their own terms: /usr/share/doc/ochre/THIRD-PARTY-LICENSES\n";
    put(root, "usr/share/doc/ochre/copyright", format!("{}\n{licences}", source("LICENSE-MIT")?))?;

    let date = output_of(Command::new("date").arg("--rfc-email"))?;
    let entry =
        format!("ochre ({VERSION}) unstable; urgency=medium\n\n  * Version {VERSION}.\n\n -- {maintainer}  {date}");
    let changelog = put(root, "usr/share/doc/ochre/changelog", entry)?;
    output_of(Command::new("gzip").arg("-9n").arg(changelog).arg(root.join("usr/share/man/man1/ochre.1")))?;

    let glibc = output_of(Command::new("getconf").arg("GNU_LIBC_VERSION"))?;
    let glibc = glibc.trim().trim_start_matches("glibc ");
    let size_kb = output_of(Command::new("du").args(["-sk", "--apparent-size"]).arg(root))?;
    let size_kb = size_kb.split_whitespace().next().unwrap_or_default();
    let control = format!(
        "\
Package: ochre
Version: {VERSION}
Architecture: {architecture}
Maintainer: {maintainer}
Installed-Size: {size_kb}
Depends: adduser, libc6 (>= {glibc}), libgcc-s1
Section: database
Priority: optional
Description: Redis-compatible server that uses every core
 It replaces Redis under unmodified clients, configuration files and data
 files. One program is the server, sentinel, proxy and client.
"
    );
    put(root, "DEBIAN/control", control)?;
    put(root, "DEBIAN/conffiles", "/etc/ochre/ochre.conf\n")?;
    for script in ["postinst", "prerm", "postrm"] {
        let path = put(root, &format!("DEBIAN/{script}"), source(&format!("packaging/debian/{script}"))?)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    open_to_all(root)?;
    let path = out.join(format!("ochre_{VERSION}_{architecture}.deb"));
    let mut build = Command::new("dpkg-deb");
    output_of(build.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).arg(root).arg(&path)).and(Ok(path))
}

/// What both packages have. The links with Redis's names stay off the PATH, so that Redis can be installed too.
fn fill_prefix(ochre: &Path, prefix: &Path, zsh_folder: &str) -> anyhow::Result<()> {
    let program = put(prefix, "bin/ochre", "")?;
    output_of(Command::new("strip").arg("-o").arg(&program).arg(ochre))?;
    fs::set_permissions(&program, Permissions::from_mode(0o755))?;
    let links = prefix.join("lib/ochre/bin");
    fs::create_dir_all(&links)?;
    for name in ["server", "sentinel", "cli", "check-aof", "check-rdb"] {
        symlink("../../../bin/ochre", links.join(format!("redis-{name}")))?;
    }
    for (shell, place) in [
        ("bash", "share/bash-completion/completions/ochre"),
        ("zsh", &format!("share/zsh/{zsh_folder}/_ochre")),
        ("fish", "share/fish/vendor_completions.d/ochre.fish"),
    ] {
        put(prefix, place, output_of(Command::new(&program).args(["completions", shell]))?)?;
    }
    put(prefix, "share/man/man1/ochre.1", source("packaging/ochre.1")?)?;
    put(prefix, "share/doc/ochre/THIRD-PARTY-LICENSES", third_party_licences()?)?;
    let manual = prefix.join("share/doc/ochre");
    let mut copy = Command::new("cp");
    copy.args(["-R", "README.md", "LICENSE-MIT", "LICENSE-APACHE", "docs"]).arg(manual);
    output_of(copy.current_dir(workspace_root())).map(drop)
}

/// The crates that the program is built from, with their terms, and then each distinct notice that comes with them.
fn third_party_licences() -> anyhow::Result<String> {
    let tree = "tree --locked --package ochre-server --edges normal,build --prefix none --format {p}\t{l}\t";
    let tree = output_of(&mut cargo(tree))?;
    let metadata = output_of(&mut cargo("metadata --locked --format-version 1 --filter-platform host-tuple"))?;
    let folders = Vec::from_iter(metadata.split('"').filter_map(|text| text.strip_suffix("/Cargo.toml")));
    let (mut crates, mut notices) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for line in tree.lines().filter(|line| !line.starts_with("ochre-")) {
        let [package, terms, _] = Vec::from_iter(line.split('\t'))[..] else { bail!("cargo tree prints {line:?}") };
        let package = package.trim_end_matches(" (proc-macro)");
        if crates.insert(format!("{package}: {terms}\n")) {
            let name = format!("/{}", package.replacen(" v", "-", 1));
            let folder =
                folders.iter().find(|it| it.ends_with(&name)).with_context(|| format!("no source of {package}"))?;
            notices_in(folder)?.into_iter().for_each(|notice| _ = notices.entry(notice).or_default().insert(package));
        }
    }
    let notices = notices
        .into_iter()
        .map(|(notice, packages)| format!("\n==== {} ====\n\n{notice}", Vec::from_iter(packages).join(", ")));
    Ok(String::from_iter(crates.into_iter().chain(notices)))
}

/// Those of a crate, and of the C library that it may bundle. Lua's is the last comment of its header.
fn notices_in(folder: &str) -> anyhow::Result<Vec<String>> {
    let names =
        "-maxdepth 2 -type f ( -iname licen?e* -o -iname copying* -o -iname notice* -o -path */lua-5.1*/lua.h )";
    let read = |path: &str| {
        let text =
            String::from_utf8_lossy(&fs::read(path).with_context(|| format!("cannot read {path}"))?).into_owned();
        Ok(text.rfind("/****").filter(|_| path.ends_with(".h")).map_or(&*text, |start| &text[start..]).to_owned())
    };
    output_of(Command::new("find").arg(folder).args(names.split(' ')))?.lines().map(read).collect()
}

fn source(path: &str) -> anyhow::Result<String> {
    fs::read_to_string(workspace_root().join(path)).with_context(|| format!("cannot read {path}"))
}

fn put(root: &Path, place: &str, text: impl AsRef<str>) -> anyhow::Result<PathBuf> {
    let path = root.join(place);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    fs::write(&path, text.as_ref()).with_context(|| format!("cannot write {path:?}")).and(Ok(path))
}

/// Whatever the builder's umask is.
fn open_to_all(folder: &Path) -> anyhow::Result<()> {
    output_of(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(folder)).map(drop)
}
