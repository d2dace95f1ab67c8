//! A server process that lives as long as a value.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use tempfile::TempDir;

use crate::{Client, PATIENCE, Peer, poll};

/// A running ochre, Redis or Valkey on a loopback port, in a temporary folder. Dropping it kills the process.
pub struct Server {
    child: Child,
    command: Command,
    port: Port,
    folder: TempDir,
}

/// How to start a [`Server`]. By default it binds 127.0.0.1 and saves nothing.
#[derive(Clone)]
pub struct ServerBuilder {
    program: PathBuf,
    config: Option<Vec<u8>>,
    args: Vec<OsString>,
    /// Programs, with their arguments, that each run the next and at last the server.
    wrappers: Vec<String>,
    waits_for_load: bool,
    is_proxy: bool,
    ready_line: Option<&'static str>,
}

const LOG_FILE: &str = "output.log";
const CONFIG_FILE: &str = "redis.conf";
const START_ATTEMPTS: usize = 5;

impl Server {
    /// Prepares to start the ochre binary at `program`.
    pub fn ochre(program: impl Into<PathBuf>) -> ServerBuilder {
        ServerBuilder {
            program: program.into(),
            config: None,
            args: Vec::new(),
            wrappers: Vec::new(),
            waits_for_load: true,
            is_proxy: false,
            ready_line: None,
        }
    }

    /// Prepares to start a program that gets no arguments but those given. In them and in its configuration, `{port}`
    /// and `{config}` stand for its port and that file.
    pub fn proxy(program: impl Into<PathBuf>) -> ServerBuilder {
        ServerBuilder { is_proxy: true, ..Self::ochre(program) }
    }

    /// Prepares to start a peer. See [`Peer::require`] for what happens if it is missing.
    pub fn peer(peer: Peer) -> Option<ServerBuilder> {
        Some(Self::ochre(peer.require()?.program("server")))
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port()).into()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its working directory, against which relative paths in its arguments are resolved.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// The file that [`ServerBuilder::config`] wrote.
    pub fn config_path(&self) -> PathBuf {
        self.dir().join(CONFIG_FILE)
    }

    /// All that it has printed so far, on either stream.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG_FILE)).unwrap_or_default()).into_owned()
    }

    /// A new connection.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.address()).expect("the server takes connections")
    }

    /// Sends a signal such as `TERM`, `STOP` or `CONT`. After `STOP` it waits until every thread has stopped.
    #[track_caller]
    pub fn signal(&mut self, name: &str) {
        assert!(self.exit_status().is_none(), "the server has exited, and its id may be another's by now");
        let status = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.pid().to_string()]).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot send SIG{name}");
        if name == "STOP" && cfg!(target_os = "linux") {
            let is_stopped = |thread: fs::DirEntry| {
                fs::read_to_string(thread.path().join("status")).map_or(true, |it| it.contains("State:\tT"))
            };
            let threads = format!("/proc/{}/task", self.pid());
            crate::wait_until(|| fs::read_dir(&threads).expect("the server exists").flatten().all(is_stopped));
        }
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the server is a child of this process")
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        poll(|| self.exit_status()).expect("the server exits")
    }

    /// Ends it at once, as `kill -9` does.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits for it to end, and starts it again with the same folder, port and arguments, and then `args`. The log goes on.
    #[track_caller]
    pub fn restart(&mut self, args: &[&str]) {
        self.wait_for_exit();
        self.child = self.command.args(args).spawn().expect("the server ran before");
        let is_up = poll(|| self.exit_status().map(|_| false).or_else(|| self.answers(true).then_some(true)));
        assert_eq!(is_up, Some(true), "the server starts again");
    }

    /// Any reply will do, since a server that wants a password is up too.
    fn answers(&self, waits_for_load: bool) -> bool {
        Client::connect(self.address()).is_ok_and(|mut client| {
            client.set_timeout(Duration::from_secs(1));
            client.try_call(["PING"]).is_ok_and(|reply| !(waits_for_load && reply.raw.starts_with(b"-LOADING")))
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let tail: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(12)).collect();
            eprintln!("--- the log of the server on port {} ends:\n{}", self.port(), tail.join("\n"));
        }
    }
}

impl ServerBuilder {
    /// Adds arguments, which override the defaults.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Starts from a configuration file with these contents. Its port is overridden, and `bind` added if it has none.
    pub fn config(mut self, contents: impl Into<Vec<u8>>) -> Self {
        self.config = Some(contents.into());
        self
    }

    /// Keeps the process on these cores, with `taskset`.
    pub fn pin_to(mut self, cores: &[usize]) -> Self {
        let cores: Vec<_> = cores.iter().map(usize::to_string).collect();
        self.wrappers.extend(["taskset".into(), "--cpu-list".into(), cores.join(",")]);
        self
    }

    /// Sets the soft and the hard limit on its open files, with `prlimit`.
    pub fn limit_open_files(mut self, soft: u32, hard: u32) -> Self {
        self.wrappers.extend(["prlimit".into(), format!("--nofile={soft}:{hard}")]);
        self
    }

    /// Sets a variable in its environment, with `env`.
    pub fn env(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.wrappers.extend(["env".into(), format!("{name}={value}")]);
        self
    }

    /// Takes this text in its log for an answer.
    pub fn until_it_logs(mut self, text: &'static str) -> Self {
        self.ready_line = Some(text);
        self
    }

    /// Takes LOADING for an answer.
    pub fn while_loading(mut self) -> Self {
        self.waits_for_load = false;
        self
    }

    /// Starts the server and waits until it answers.
    #[track_caller]
    pub fn start(&self) -> Server {
        self.try_start().expect("the server starts")
    }

    pub fn try_start(&self) -> anyhow::Result<Server> {
        let program = self.program.display();
        for _ in 0..START_ATTEMPTS {
            let mut server = self.spawn().with_context(|| format!("cannot run {program}"))?;
            let is_up = |server: &Server| match self.ready_line {
                Some(text) => server.log().contains(text),
                None => server.answers(self.waits_for_load),
            };
            match poll(|| server.exit_status().map(Err).or_else(|| is_up(&server).then_some(Ok(())))) {
                Some(Ok(())) => return Ok(server),
                Some(Err(_)) if server.log().contains("in use") => {}
                Some(Err(status)) => bail!("{program} ended with {status}:\n{}", server.log()),
                None => bail!("{program} did not answer within {PATIENCE:?}:\n{}", server.log()),
            }
        }
        bail!("{program} found its address in use {START_ATTEMPTS} times")
    }

    fn spawn(&self) -> anyhow::Result<Server> {
        let (folder, port) = (tempfile::Builder::new().prefix("ochre-").tempdir()?, Port::reserve());
        let program = std::path::absolute(&self.program)?;
        let mut words = self.wrappers.iter().map(OsStr::new).chain([program.as_os_str()]);
        let mut command = Command::new(words.next().expect("there is a program"));
        command.args(words);
        let path = folder.path().join(CONFIG_FILE);
        if self.is_proxy {
            self.add_proxy_args(&mut command, &path, port.number)?;
        } else {
            self.add_server_args(&mut command, &path, port.number)?;
        }
        let log = File::create(folder.path().join(LOG_FILE))?;
        command.current_dir(folder.path());
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        Ok(Server { child, command, port, folder })
    }

    fn add_server_args(&self, command: &mut Command, path: &Path, port: u16) -> anyhow::Result<()> {
        if let Some(config) = &self.config {
            fs::write(path, config)?;
            command.arg(path);
        }
        // A test never listens beyond loopback unless it says so itself.
        let sets_bind = |config: &Vec<u8>| config.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"bind"));
        if !self.config.as_ref().is_some_and(sets_bind) {
            command.args(["--bind", "127.0.0.1"]);
        }
        if self.config.is_none() {
            command.args(["--save", ""]);
        }
        command.args(["--port", &port.to_string()]).args(&self.args);
        Ok(())
    }

    fn add_proxy_args(&self, command: &mut Command, path: &Path, port: u16) -> anyhow::Result<()> {
        let fill = |text: &str| text.replace("{port}", &port.to_string()).replace("{config}", &path.to_string_lossy());
        if let Some(config) = &self.config {
            fs::write(path, fill(str::from_utf8(config)?))?;
        }
        command.args(self.args.iter().map(|arg| fill(&arg.to_string_lossy())));
        Ok(())
    }
}

/// A loopback port that is free, and that nothing else in this crate takes for as long as this process lives.
pub fn free_port() -> u16 {
    std::mem::ManuallyDrop::new(Port::reserve()).number
}

/// A TCP port that no other test will pick, in this process or another.
///
/// Asking the kernel for a port and closing it again would race with every other test and outgoing connection. These
/// ports lie below the range that the kernel hands out, and holding the UDP port of the same number claims one.
struct Port {
    number: u16,
    _claim: std::net::UdpSocket,
}

impl Port {
    fn reserve() -> Self {
        let mut rng = fastrand::Rng::with_seed(fastrand::u64(..) ^ u64::from(std::process::id()));
        let claim = |number| {
            let claim = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..1000).find_map(|_| claim(rng.u16(20_000..30_000))).expect("a loopback port is free")
    }
}
