//! The command line of `ochre proxy`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Arg, ArgGroup, CommandFactory, FromArgMatches, Parser, value_parser};
use ochre_config::Config;
use ochre_proxy::{Address, Cluster, Credentials};

pub(super) struct Options {
    pub(super) mode: Mode,
    pub(super) only_tests: bool,
    pub(super) tls_clients: bool,
    pub(super) tls_servers: bool,
    pub(super) config: Config,
}

pub(super) enum Mode {
    Cluster { cluster: Cluster, listen: Address },
    Pools(PathBuf),
}

/// The server's parameters that the proxy honours. It takes no other, so that none is relied on in vain.
const PARAMETERS: [&str; 22] = [
    "workers",
    "maxclients",
    "loglevel",
    "logfile",
    "tcp-backlog",
    "tcp-keepalive",
    "bind-source-addr",
    "proto-max-bulk-len",
    "client-query-buffer-limit",
    "client-output-buffer-limit",
    "tls-cert-file",
    "tls-key-file",
    "tls-key-file-pass",
    "tls-client-cert-file",
    "tls-client-key-file",
    "tls-client-key-file-pass",
    "tls-ca-cert-file",
    "tls-ca-cert-dir",
    "tls-auth-clients",
    "tls-protocols",
    "tls-ciphers",
    "tls-ciphersuites",
];

/// One endpoint for a whole cluster, or for the pools of a twemproxy file
#[derive(Parser)]
#[command(name = "ochre proxy", no_binary_name = true, bin_name = "ochre proxy", arg_required_else_help = true)]
#[command(group(ArgGroup::new("mode").required(true).args(["cluster", "conf_file"])))]
struct Arguments {
    /// Nodes of the cluster, of which one must answer at the start
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', requires = "listen")]
    cluster: Vec<Address>,
    /// Where the cluster's clients connect; also the path of a Unix socket
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "conf_file")]
    listen: Option<Address>,
    /// The user as which the proxy asks for the slots. Clients log in as their own
    #[arg(long, conflicts_with = "conf_file", requires = "password")]
    user: Option<OsString>,
    /// That user's password
    #[arg(long, env = "OCHRE_PROXY_PASSWORD", hide_env_values = true)]
    password: Option<OsString>,
    /// How long a node may be silent while it owes a reply; 0 for no limit
    #[arg(long, value_name = "MS", default_value_t = 30_000, conflicts_with = "conf_file")]
    timeout_ms: u32,
    /// A nutcracker.yml, which is read again on SIGHUP
    #[arg(short, long, value_name = "FILE")]
    conf_file: Option<PathBuf>,
    /// Check that file and exit
    #[arg(short, long, conflicts_with = "cluster")]
    test_conf: bool,
    /// Clients connect with TLS
    #[arg(long)]
    tls_clients: bool,
    /// Connect to the servers with TLS
    #[arg(long)]
    tls_servers: bool,
}

/// The grammar of the proxy's command line.
pub fn proxy_command() -> clap::Command {
    let parameter = |name| Arg::new(name).long(name).value_name("VALUE").value_parser(value_parser!(OsString));
    Arguments::command().next_help_heading("As for the server").args(PARAMETERS.map(parameter))
}

impl Options {
    /// Ends the process after a mistake, or after the help.
    pub(super) fn read(arguments: impl IntoIterator<Item = OsString>) -> Self {
        let mut command = proxy_command();
        let matches = command.try_get_matches_from_mut(arguments).unwrap_or_else(|error| error.exit());
        let given = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let words = PARAMETERS.iter().filter_map(|name| {
            matches.get_one::<OsString>(name).map(|value| [format!("--{name}").into(), value.clone()])
        });
        let loaded = ochre_config::load(words.flatten());
        let config = loaded.unwrap_or_else(|error| command.error(ErrorKind::InvalidValue, error).exit()).config;
        let names_certificate = config.tls_cert_file.is_some() || config.tls_client_cert_file.is_some();
        if names_certificate && !given.tls_clients && !given.tls_servers {
            let text = "a certificate has no effect without --tls-clients or --tls-servers";
            command.error(ErrorKind::MissingRequiredArgument, text).exit();
        }
        let mode = match (given.conf_file, given.listen) {
            (None, Some(listen)) => {
                let user = given.user.map(OsString::into_vec);
                let credentials = given.password.map(|password| Credentials { user, password: password.into_vec() });
                let timeout = (given.timeout_ms > 0).then(|| Duration::from_millis(given.timeout_ms.into()));
                Mode::Cluster { cluster: Cluster { seeds: given.cluster, credentials, timeout }, listen }
            }
            (file, _) => Mode::Pools(file.expect("one mode is required")),
        };
        let Arguments { test_conf: only_tests, tls_clients, tls_servers, .. } = given;
        Self { mode, only_tests, tls_clients, tls_servers, config }
    }
}
