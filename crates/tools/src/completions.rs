//! `ochre completions`.

use std::io::Write;

use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::Shell;

use crate::{Tool, Verdict, cli};

pub(crate) fn run(shell: Shell, out: &mut dyn Write) -> anyhow::Result<Verdict> {
    // The server reads its command line as redis-server does, so this grammar serves completion alone.
    let parameters = || ochre_config::names().map(|name| Arg::new(name).long(name).value_hint(ValueHint::AnyPath));
    let file = Arg::new("file").value_hint(ValueHint::FilePath);
    let mut command = Tool::command()
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_subcommand(true)
        .args(parameters())
        .mut_subcommand("cli", |_| cli::Options::command().name("cli"))
        .subcommand(ochre_node::proxy_command().name("proxy"))
        .subcommand(Command::new("sentinel").about("Watches primaries, and fails them over").arg(file));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ochre", &mut script);
    out.write_all(&script)?;
    Ok(Verdict::Sound)
}
