//! A configuration file. What loads can be written, to a new file or over this one, and loads again as it was.

use std::path::Path;
use std::{env, fs};

use ochre_config::{Config, LoadError, load, rewrite};

use crate::{Verdict, assert_one_line};

const FILE: &str = "redis.conf";

pub fn seeds() -> Vec<Vec<u8>> {
    let line = |(name, value): (&str, Vec<u8>)| format!("{name} \"{}\"\n", value.escape_ascii());
    let is_writable = |(name, _): &(&str, _)| !["dir", "replicaof", "slaveof"].contains(name);
    let defaults = Vec::from_iter(Config::default().get_all().filter(is_writable).map(line));
    let files = [
        "\u{feff}# note\r\nport 7000\r\nsave 1 2\r\nSAVE '3 4'\r\nmaxmemory 1gb\r\nmaxmemory-clients 5%\r\n",
        "include more.conf\ninclude m*.conf\ndir data\nbind 127.0.0.1 -::1\nnotify-keyspace-events KEA",
        "requirepass \"a\\n\\x00'\"\nuser default on \">a\\n\\x00'\" ~* &* +@all\nvm-enabled no\n",
        "rename-command flushall ''\nuser a on (+get ~b)\nrename-command keys c\n",
        "client-output-buffer-limit pubsub 1mb 2k 3\nunixsocketperm 700\nshutdown-on-sigint nosave now\n",
    ];
    defaults.chunks(4).map(|lines| lines.concat().into()).chain(files.map(Vec::from)).collect()
}

pub fn check(input: &[u8]) -> Verdict {
    if may_leave_the_folder(input) {
        return Verdict::Refused;
    }
    let (folder, outside) = (tempfile::tempdir().unwrap(), env::current_dir().unwrap());
    env::set_current_dir(&folder).unwrap();
    fs::create_dir("data").unwrap();
    fs::write("more.conf", "save 5 6\nhz 20\n").unwrap();
    fs::write(FILE, input).unwrap();
    let loaded = read(FILE).inspect_err(|error| assert_one_line(error.to_string().as_bytes()));
    if let Ok(config) = &loaded {
        let changed = Config { hz: 30, save: Config::default().save, ..config.clone() };
        for (config, file) in [(config, "new"), (&changed, FILE)] {
            rewrite(config, Path::new(file)).unwrap();
            assert_eq!(&read(file).unwrap(), config);
            // A pattern such as `*` would include this file in the next.
            fs::remove_file(file).unwrap();
        }
    }
    env::set_current_dir(outside).unwrap();
    Verdict::of(loaded.is_ok())
}

fn read(file: &str) -> Result<Config, LoadError> {
    load([file.into()]).map(|loaded| loaded.config)
}

/// Whether any word, once unquoted, could be a path to somewhere else.
fn may_leave_the_folder(text: &[u8]) -> bool {
    let mut words = text.split(|byte| b"\r\n".contains(byte)).filter_map(ochre_resp::split_words).flatten();
    words.any(|word| word.contains(&b'/') || word.windows(2).any(|pair| pair == b".."))
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_to_elsewhere_are_noticed_through_quotes() {
        for line in ["include /a", r#"include "\x2fa""#, "dir ..", r#"dir ."\.""#, "# '\rdir '..'"] {
            assert!(super::may_leave_the_folder(line.as_bytes()), "{line}");
        }
    }
}
