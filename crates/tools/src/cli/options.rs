//! The command line of `ochre cli`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail};
use clap::builder::BoolishValueParser;
use clap::error::{ContextKind, ErrorKind};
use clap::{ArgAction, ArgGroup, Parser, value_parser};

use super::print;
use crate::tls;

/// Sends one command, or those on standard input, or gives a prompt
#[derive(Parser)]
#[command(name = "ochre cli", bin_name = "ochre cli", disable_help_flag = true, args_override_self = true)]
#[command(group(ArgGroup::new("job").args(["scan", "pipe", "bigkeys", "hotkeys", "expire_missing"]).conflicts_with_all(["command", "eval"])))]
pub(crate) struct Options {
    #[arg(trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
    /// Show this text
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    /// Show the version
    #[arg(short, long)]
    version: bool,

    #[arg(short, default_value = "127.0.0.1", help_heading = "Connecting")]
    pub(super) host: String,
    #[arg(short, default_value_t = 6379, help_heading = "Connecting")]
    pub(super) port: u16,
    /// A Unix socket, in place of the host and port
    #[arg(short, help_heading = "Connecting")]
    pub(super) socket: Option<PathBuf>,
    /// redis://USER:PASSWORD@HOST:PORT/DB or rediss://..., whose parts overrule the other options
    #[arg(short, help_heading = "Connecting")]
    pub(super) uri: Option<String>,
    /// The password; REDISCLI_AUTH keeps it out of the list of processes
    #[arg(short = 'a', long = "pass", allow_hyphen_values = true, help_heading = "Connecting")]
    pub(super) password: Option<OsString>,
    /// The ACL user to log in as
    #[arg(long, help_heading = "Connecting")]
    pub(super) user: Option<OsString>,
    /// Ask for the password
    #[arg(long, help_heading = "Connecting")]
    pub(super) askpass: bool,
    /// Do not warn of a password on the command line
    #[arg(long, help_heading = "Connecting")]
    pub(super) no_auth_warning: bool,
    /// The database
    #[arg(short = 'n', default_value_t = 0, help_heading = "Connecting")]
    pub(super) db: u32,
    /// The connection's name in CLIENT LIST
    #[arg(long, help_heading = "Connecting")]
    pub(super) name: Option<OsString>,
    /// How long connecting may take; 0 for as long as the system allows
    #[arg(short, value_name = "SECONDS", default_value = "0", value_parser = seconds, help_heading = "Connecting")]
    pub(super) timeout: Duration,
    /// Follow a cluster's redirections
    #[arg(short = 'c', help_heading = "Connecting")]
    pub(super) follows_redirections: bool,
    /// Speak RESP2, even with --json
    #[arg(short = '2', conflicts_with = "resp3", help_heading = "Connecting")]
    pub(super) resp2: bool,
    /// Speak RESP3
    #[arg(short = '3', help_heading = "Connecting")]
    pub(super) resp3: bool,

    #[command(flatten, next_help_heading = "TLS")]
    pub(super) tls: tls::Options,

    /// Send the command this many times; -1 for ever
    #[arg(short, value_name = "TIMES", default_value_t = 1, allow_negative_numbers = true, help_heading = "Sending")]
    pub(super) repeat: i64,
    /// Rest between repetitions, and between the steps of a scan
    #[arg(short, value_name = "SECONDS", default_value = "0", value_parser = seconds, help_heading = "Sending")]
    pub(super) interval: Duration,
    /// Add standard input as the last argument
    #[arg(short = 'x', conflicts_with = "tag_from_input", help_heading = "Sending")]
    pub(super) last_from_input: bool,
    /// Put standard input in the place of this argument
    #[arg(short = 'X', value_name = "TAG", help_heading = "Sending")]
    pub(super) tag_from_input: Option<OsString>,
    /// Read quotes and escapes in the arguments, as the prompt does
    #[arg(long, help_heading = "Sending")]
    pub(super) quoted_input: bool,
    /// Run a Lua script; a lone comma parts its keys from its other arguments
    #[arg(long, value_name = "FILE", help_heading = "Sending")]
    pub(super) eval: Option<PathBuf>,
    /// If the reply is an error, put it on standard error and exit with 1
    #[arg(short = 'e', help_heading = "Sending")]
    pub(super) exits_on_error: bool,

    /// Bare bytes, as when the output is not a terminal
    #[arg(long, overrides_with_all = FORMATS, help_heading = "Output")]
    pub(super) raw: bool,
    /// Quoted and numbered, as on a terminal
    #[arg(long, overrides_with_all = FORMATS, help_heading = "Output")]
    pub(super) no_raw: bool,
    /// A line of comma-separated values for each reply
    #[arg(long, overrides_with_all = FORMATS, help_heading = "Output")]
    pub(super) csv: bool,
    /// A line of JSON for each reply; implies -3
    #[arg(long, overrides_with_all = FORMATS, help_heading = "Output")]
    pub(super) json: bool,
    /// The same, with strings escaped to ASCII first
    #[arg(long, overrides_with_all = FORMATS, help_heading = "Output")]
    pub(super) quoted_json: bool,
    /// What parts the elements of a raw reply, instead of a line break
    #[arg(short = 'd', value_name = "TEXT", allow_hyphen_values = true, help_heading = "Output")]
    pub(super) between_elements: Option<OsString>,
    /// What ends a raw reply, instead of a line break
    #[arg(short = 'D', value_name = "TEXT", allow_hyphen_values = true, help_heading = "Output")]
    pub(super) after_reply: Option<OsString>,
    /// Whether to print invalidations and other pushes; by default on a terminal
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = "Output")]
    pub(super) show_pushes: Option<bool>,

    /// List the keys of the database
    #[arg(long, help_heading = "Jobs")]
    pub(super) scan: bool,
    /// Only those that match
    #[arg(long, default_value = "*", allow_hyphen_values = true, conflicts_with_all = ["bigkeys", "hotkeys", "expire_missing"], help_heading = "Jobs")]
    pub(super) pattern: OsString,
    /// Keys in each step of a scan, or rows for --bigkeys and --hotkeys
    #[arg(long, value_parser = value_parser!(u32).range(1..), help_heading = "Jobs")]
    pub(super) count: Option<u32>,
    /// Show the keys that take the most memory, from TOPKEYS
    #[arg(long, visible_alias = "memkeys", help_heading = "Jobs")]
    pub(super) bigkeys: bool,
    /// Show the keys most used in the last minute, from TOPKEYS
    #[arg(long, help_heading = "Jobs")]
    pub(super) hotkeys: bool,
    /// Give a TTL to each matching key that has none
    #[arg(long, num_args = 2, action = ArgAction::Set, value_names = ["PATTERN", "SECONDS"], help_heading = "Jobs")]
    pub(super) expire_missing: Vec<OsString>,
    /// Lengthen each such TTL at random, by up to this share
    #[arg(long, value_name = "PERCENT", default_value_t = 10, requires = "expire_missing", help_heading = "Jobs")]
    pub(super) jitter: u16,
    /// Only count those keys, and name a few
    #[arg(long, requires = "expire_missing", conflicts_with_all = ["command", "eval", "pipe"], help_heading = "Jobs")]
    pub(super) dry_run: bool,
    /// Stream the requests on standard input, and count the replies
    #[arg(long, help_heading = "Jobs")]
    pub(super) pipe: bool,
    /// How long the server may then be silent; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds, help_heading = "Jobs")]
    pub(super) pipe_timeout: Duration,
}

const FORMATS: [&str; 5] = ["raw", "no_raw", "csv", "json", "quoted_json"];

impl Options {
    /// Ends the process after the help or the version.
    pub(super) fn read(arguments: &[OsString]) -> anyhow::Result<Self> {
        let arguments = if arguments[1..] == ["-h"] { &["cli".into(), "--help".into()] } else { arguments };
        let error = match Self::try_parse_from(arguments) {
            Ok(Self { version: true, .. }) => {
                print(format!("redis-cli {} (ochre {})\n", ochre_engine::REDIS_VERSION, env!("CARGO_PKG_VERSION")));
                std::process::exit(0)
            }
            Ok(options) => return Ok(options),
            Err(error) => error,
        };
        match (error.kind(), error.get(ContextKind::InvalidArg).map(ToString::to_string)) {
            (ErrorKind::DisplayHelp, _) => error.exit(),
            (ErrorKind::UnknownArgument, Some(option)) if option.starts_with("--cluster") => {
                bail!("ochre cli has no {option}: `ochre cluster` builds, checks and reshapes a cluster")
            }
            (ErrorKind::UnknownArgument, Some(option)) => {
                bail!("ochre cli has no option {}; --help lists those that it has", option.escape_debug())
            }
            _ => Err(anyhow!(error.to_string().trim_end().to_owned())),
        }
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected seconds, such as 0.5")
}
