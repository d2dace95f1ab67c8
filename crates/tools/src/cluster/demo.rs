//! `ochre cluster demo`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::sync_channel;

use anyhow::{Context, bail};

use super::{membership, wait_until};
use crate::client::{Access, Address, Client};

/// It ends with this.
struct Server {
    child: Child,
    log: PathBuf,
    address: Address,
}

const NODES: u16 = 6;

pub(super) fn run(first_port: u16, out: &mut dyn Write) -> anyhow::Result<()> {
    let (interrupt, interrupted) = sync_channel(1);
    ctrlc::set_handler(move || _ = interrupt.try_send(()))?;
    let folder = tempfile::Builder::new().prefix("ochre-demo-").tempdir()?;
    let start = |port| Server::start(port, &folder.path().join(format!("{port}")));
    let mut servers = (first_port..first_port + NODES).map(start).collect::<anyhow::Result<Vec<_>>>()?;
    servers.iter_mut().try_for_each(Server::wait_until_ready)?;
    membership::create(&Vec::from_iter(servers.iter().map(|it| it.address.clone())), 1, &Access::default(), out)?;
    writeln!(out, "\nTry:  redis-cli -c -p {first_port} set greeting hello")?;
    writeln!(out, "      kill -9 {}    # and a replica takes over", servers[0].child.id())?;
    writeln!(out, "The logs are in {}. Ctrl-C stops the nodes and removes their data.", folder.path().display())?;
    Ok(interrupted.recv()?)
}

impl Server {
    fn start(port: u16, folder: &Path) -> anyhow::Result<Self> {
        fs::create_dir(folder)?;
        let (log, address) = (folder.join("ochre.log"), Address { host: "127.0.0.1".into(), port });
        let (mut command, output) = (Command::new(std::env::current_exe()?), File::create(&log)?);
        command.args(["--bind", &address.host, "--port", &port.to_string(), "--save", "", "--workers", "1"]);
        command.args(["--cluster-enabled", "yes", "--cluster-node-timeout", "2000"]).current_dir(folder);
        // In a group of its own, it does not get the terminal's Ctrl-C while its files are being removed.
        let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0).spawn();
        Ok(Self { child: child.context("cannot start a node")?, log, address })
    }

    /// Nothing is sent to the port before the node says that it has it, since that could reach another server.
    fn wait_until_ready(&mut self) -> anyhow::Result<()> {
        wait_until("the nodes have started", || {
            let (has_ended, log) = (self.child.try_wait()?.is_some(), fs::read_to_string(&self.log)?);
            if has_ended {
                bail!(
                    "the node on port {} does not start, and --port chooses others: {}",
                    self.address.port,
                    log.trim()
                );
            }
            Ok(log.contains("Ready to accept connections")
                && Client::connect(&self.address, &Access::default()).is_ok())
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
