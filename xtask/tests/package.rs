//! The packages, made from the debug binary that `cargo test --workspace` has built, and unpacked.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use ochre_testkit::Server;

#[test]
fn the_tarball_serves_saves_and_restarts() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("tar")
        .args(["--strip-components=1", "-xf", &package("tarball", folder.path())])
        .current_dir(&folder));
    let unit = fs::read_to_string(folder.path().join("lib/systemd/system/ochre.service")).unwrap();
    assert!(unit.contains("\nExecStart=/usr/local/bin/ochre "), "{unit}");
    exercise(folder.path(), &folder.path().join("share/doc/ochre/ochre.conf"));
}

#[test]
fn the_deb_serves_saves_and_restarts() {
    if Command::new("dpkg-deb").arg("--version").output().is_err() {
        // The test harness would swallow what `eprintln!` prints in a test that passes.
        _ = writeln!(io::stderr(), "skipped the_deb_serves_saves_and_restarts: dpkg-deb is not installed");
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    run(Command::new("dpkg-deb").args(["--raw-extract", &package("deb", folder.path())]).arg(&root));
    let conffile = fs::read_to_string(root.join("DEBIAN/conffiles")).unwrap();
    exercise(&root.join("usr"), &root.join(conffile.trim().trim_start_matches('/')));
}

fn package(kind: &str, out: &Path) -> String {
    let xtask = Path::new(env!("CARGO_BIN_EXE_xtask"));
    let mut command = Command::new(xtask);
    run(command.args(["package", "--only", kind, "--out"]).arg(out).arg("--ochre").arg(xtask.with_file_name("ochre")))
}

fn exercise(prefix: &Path, config: &Path) {
    let config = fs::read_to_string(config).unwrap().replace("\ndir /var/lib/ochre\n", "\n");
    assert!(!config.contains("\ndir "), "the test would leave its folder");
    let links = prefix.join("lib/ochre/bin");
    let mut server = Server::ochre(links.join("redis-server")).config(config).start();
    let port = server.port().to_string();
    let cli = |line: &str| run(Command::new(links.join("redis-cli")).args(["-p", &port]).args(line.split(' ')));
    assert_eq!(cli("set greeting hello"), "OK");
    assert_eq!(cli("save"), "OK");
    server.signal("TERM");
    server.restart(&[]);
    assert_eq!(cli("get greeting"), "hello");
    assert!(!server.log().contains("without effect"), "{}", server.log());
    run(Command::new(links.join("redis-check-rdb")).arg(server.dir().join("dump.rdb")));
    run(Command::new(links.join("redis-check-aof")).arg(server.dir().join("appendonlydir")));

    let script = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ochre ochre "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    let completions = prefix.join("share/bash-completion/completions/ochre");
    let complete = |line: &str| run(Command::new("bash").args(["-c", script]).arg(&completions).args(line.split(' ')));
    assert_eq!(complete("ochre --maxmemory-p"), "--maxmemory-policy");
    assert_eq!(complete("ochre cli --big"), "--bigkeys");
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
