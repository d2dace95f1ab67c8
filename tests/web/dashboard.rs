//! The dashboard in headless Chromium. `browser.js` drives it, and leaves screenshots in `target/tmp/dashboard`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io, thread};

use ochre_testkit::{Chromium, Client, Cluster, Runtime, Server};

use crate::{Web, ochre, start};

/// Plays a scene of `browser.js`, and repeats `chore` until it ends.
fn play(scene: &str, (port, web): (u16, Web), mut chore: impl FnMut()) {
    let (Some(runtime), Some(chromium)) = (Runtime::Node.require(), Chromium::require()) else { return };
    let stage = runtime.stage_folders(&["tests/web"]).unwrap();
    let mut command = runtime.command();
    command.args(["browser.js", scene, &port.to_string(), &web.0.to_string()]).arg(chromium);
    command.arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("dashboard"));
    let mut child = command.current_dir(&stage).stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let errors = child.stderr.take().unwrap();
    let errors = thread::spawn(|| io::read_to_string(errors).unwrap());
    while child.try_wait().unwrap().is_none() {
        chore();
        thread::sleep(Duration::from_millis(20));
    }
    assert!(child.wait().unwrap().success(), "{}", errors.join().unwrap());
}

#[test]
fn under_load_it_shows_figures_and_hostile_names_as_text_and_survives_a_restart() {
    let (mut server, web) = start(&["--maxmemory", "64mb"]);
    let mut client = server.client();
    play("load", (server.port(), web), || {
        if fs::remove_file(server.dir().join("restart")).is_ok() {
            server.restart(&[]);
            client = server.client();
        }
        _ = load(&mut client);
    });
}

fn load(client: &mut Client) -> io::Result<()> {
    for _ in 0..5 {
        client.try_call(["SET", &format!("session:{}", fastrand::u16(..2000)), "value", "PX", "500"])?;
        client.try_call(["GET", &format!("session:{}", fastrand::u16(..2000))])?;
    }
    Ok(())
}

#[test]
fn it_asks_for_a_login_and_obeys_the_users_rules() {
    let (server, web) = start(&[]);
    play("login", (server.port(), web), || {});
}

#[test]
fn it_draws_a_cluster_and_its_replicas() {
    let (first, web) = ochre(&[]);
    let other = Server::ochre(env!("CARGO_BIN_EXE_ochre")).args(["--workers", "1"]);
    let cluster = Cluster::start(&[first, other.clone(), other.clone(), other], 2);
    play("cluster", (cluster.nodes[0].port(), web), || {});
}
