//! Files and command lines, as people write them.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use ochre_config::{BindAddress, Config, LoadError, Loaded, LogLevel, OutputLimit, load, rewrite};
use tempfile::TempDir;

/// A folder of files, of which `redis.conf` is the main one. In their text, `$` stands for the folder.
struct Files(TempDir);

impl Files {
    fn new(main: &str) -> Self {
        Self(tempfile::Builder::new().prefix("config").tempdir().unwrap()).with("redis.conf", main)
    }

    fn with(self, name: &str, text: &str) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace('$', &self.folder())).unwrap();
        self
    }

    fn folder(&self) -> String {
        self.0.path().canonicalize().unwrap().into_os_string().into_string().unwrap()
    }

    fn main(&self) -> String {
        self.folder() + "/redis.conf"
    }

    fn load(&self, options: &[&str]) -> Result<Loaded, LoadError> {
        load([&self.main()[..]].iter().chain(options).map(OsString::from))
    }

    fn config(&self) -> Config {
        self.load(&[]).unwrap().config
    }

    fn error(&self) -> String {
        self.load(&[]).unwrap_err().to_string().replace(&self.folder(), "$")
    }

    /// Changes parameters and rewrites the file, which must then load the same. Returns its text.
    fn rewrite(&self, changes: &[(&str, &str)]) -> String {
        let config = changes.iter().fold(self.config(), |config, (name, value)| {
            let value = value.replace('$', &self.folder());
            config.with_changes(&[(name.as_bytes(), value.as_bytes())], true).unwrap().0
        });
        rewrite(&config, Path::new(&self.main())).unwrap();
        assert_eq!(self.config(), config);
        fs::read_to_string(self.main()).unwrap().replace(&self.folder(), "$")
    }
}

fn options(words: &[&str]) -> Result<Loaded, LoadError> {
    load(words.iter().map(OsString::from))
}

fn value(config: &Config, name: &str) -> String {
    String::from_utf8(config.get(name.as_bytes()).unwrap().1).unwrap()
}

mod reading {
    use super::*;

    #[test]
    fn the_way_a_file_was_saved_makes_no_difference() {
        let clean = "# Cache\nport 7000\nloglevel warning\nrequirepass \"a b\"\nsave 900 1\nsave 60 5\n";
        let config = Files::new(clean).config();
        assert_eq!((config.port, config.loglevel, &config.requirepass[..]), (7000, LogLevel::Warning, &b"a b"[..]));
        assert_eq!(value(&config, "save"), "900 1 60 5");
        for text in [
            &format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            &clean.replace('\n', "\r"),
            "\t # it's a cache\n\n  PORT\t7000 \t\nLogLevel WARNING\n\u{feff}requirepass 'a b'\nSave \"900 1 60 5\"",
            "port 1\nport \"7000\"\nloglevel 'warning'\nrequirepass \"a\\x20b\"\nsave 1 1\nsave \"\"\nsave 900 1 60 5",
        ] {
            assert_eq!(Files::new(text).config(), config, "{text:?}");
        }
    }

    #[test]
    fn values_have_their_types() {
        let config = Files::new(
            "maxmemory 1k\nhash-max-ziplist-value 1KB\nunixsocketperm 770\nbind 127.0.0.1 -::*\nlogfile \"\"\n\
             client-output-buffer-limit slave 2mb 1m 7",
        )
        .config();
        assert_eq!((config.maxmemory, config.hash_max_listpack_value, config.unixsocketperm), (1000, 1024, 0o770));
        let address = |host: &str, optional| BindAddress { host: host.into(), optional };
        assert_eq!(config.bind, [address("127.0.0.1", false), address("::*", true)]);
        assert_eq!(config.logfile, None);
        let limits = config.client_output_buffer_limit;
        assert_eq!(limits.replica, OutputLimit { hard_bytes: 2 << 20, soft_bytes: 1_000_000, soft_seconds: 7 });
        assert_eq!(limits.pubsub.hard_bytes, 32 << 20);
    }

    #[test]
    fn options_follow_the_file() {
        let files = Files::new("port 1\nappendonly yes\nsave 1 1");
        let loaded =
            files.load(&["--port 2", "--appendonly", "no", "--requirepass", "--x", "--save", "2", "2"]).unwrap();
        assert_eq!((loaded.config.port, &loaded.config.requirepass[..]), (2, &b"--x"[..]));
        assert_eq!(value(&loaded.config, "save"), "1 1 2 2");
        assert_eq!(loaded.file.unwrap(), Path::new(&files.main()));
        for words in [&["--save", ""][..], &["--save"], &["--save", "--hz", "5"]] {
            assert_eq!(options(words).unwrap().config.save, []);
        }
    }

    #[test]
    fn includes_are_read_in_place_and_in_order_from_the_latest_dir() {
        let config = Files::new("hz 1\ndir $\ninclude d/*.conf\ninclude none/*\ndir [x]\ninclude *.conf\ntimeout 9")
            .with("d/b.conf", "hz 3\ntimeout 3")
            .with("d/a.conf", "hz 2\nport 2")
            .with("d/.hidden.conf", "nonsense")
            .with("[x]/c.conf", "databases 4")
            .config();
        assert_eq!((config.hz, config.port, config.timeout, config.databases), (3, 2, 9, 4));
        assert!(config.dir.is_absolute() && config.dir.ends_with("[x]"));
    }

    #[test]
    fn includes_cannot_run_away() {
        let cycle = Files::new("include $/a.conf").with("a.conf", "\ninclude $/./redis.conf");
        assert_eq!(cycle.error(), "$/a.conf:2: cannot read $/./redis.conf: it includes itself");
        let doubling = (0..40).fold(Files::new("include $/0").with("40", ""), |files, level| {
            files.with(&level.to_string(), &format!("include $/{}\n", level + 1).repeat(2))
        });
        assert!(doubling.error().ends_with("includes may nest 64 deep and name 4096 files"));
    }

    #[test]
    fn parameters_without_effect_are_named_once() {
        let text =
            "port 1\nvm-enabled no\nio-threads 2\nio-threads 4\nslave-read-only no\nmaxmemory-policy allkeys-lru";
        let loaded = Files::new(text).load(&[]).unwrap();
        assert_eq!(loaded.config.io_threads, 4);
        assert_eq!(loaded.notices, ["Accepted, but without effect in ochre: vm-enabled, io-threads"]);
        assert!(Files::new("maxmemory-policy noeviction").load(&[]).unwrap().notices.is_empty());
    }

    #[test]
    fn a_sentinel_has_its_own_defaults_and_knows_where_its_lines_are_from() {
        let files = Files::new("sentinel a\ninclude $/more.conf").with("more.conf", "sentinel b");
        let config = files.load(&["--sentinel", "--sentinel", "c", "d"]).unwrap().config;
        assert_eq!((config.port, config.protected_mode), (26379, false));
        let lines = config.sentinel.unwrap().into_iter().map(|line| (line.words.concat(), line.is_rewritten));
        assert_eq!(Vec::from_iter(lines), [("a".into(), true), ("b".into(), false), ("cd".into(), false)]);
    }

    #[test]
    fn promises_of_safety_are_refused() {
        for line in ["replicaof 127.0.0.1 2", "loadmodule bloom.so"] {
            let error = Files::new(&format!("cluster-enabled yes\n{line}")).error();
            let name = line.split(' ').next().unwrap();
            assert!(error.starts_with(&format!("$/redis.conf:2: '{name}' is refused: ")), "{error}");
        }
        let harmless = "appendonly no\ntls-port 0\nreplicaof no one";
        assert_eq!(Files::new(harmless).config(), Config::default());
    }

    #[test]
    fn errors_name_the_place_and_the_cause_but_no_password() {
        for (line, reason) in [
            ("requirpass hunter2", "unknown parameter 'requirpass'"),
            ("hunter2", "unknown parameter without a value"),
            ("requirepass=hunter2", "'requirepass' must be followed by a space, not by '='"),
            ("requirepass\u{a0}hunter2", "'requirepass' must be followed by a space, not by '\\u{a0}'"),
            ("requirepass \"hunter2", "unbalanced quotes"),
            ("requirepass hunter2 x", "bad 'requirepass': wrong number of arguments"),
            ("port 1 # one", "bad 'port': wrong number of arguments (a comment needs a line of its own)"),
            ("port 65536", "bad 'port': argument must be between 0 and 65535 inclusive"),
            ("maxmemory 99999999999999gb", "bad 'maxmemory': argument must be a memory value"),
            ("bind 127.0.0.1,::1", "bad 'bind': argument(s) must be addresses or host names, separated by spaces"),
            ("dir $/redis.conf", "bad 'dir': Not a directory: $/redis.conf"),
            ("include $/gone", "cannot read $/gone: No such file or directory"),
            ("; note", "expected a parameter or a # comment, not ';'"),
        ] {
            assert_eq!(Files::new(&format!("# one\r\n\r\n{line}")).error(), format!("$/redis.conf:3: {reason}"));
        }
        assert!(Files::new("p\0o\0r\0t\0").error().ends_with("it is binary or UTF-16; save it as UTF-8 text"));
        assert_eq!(options(&["--prot", "1"]).unwrap_err().to_string(), "command line: unknown parameter 'prot'");
        assert!(options(&["-p", "1"]).unwrap_err().to_string().contains("options such as --port"));
        assert!(!format!("{:?}", options(&["--requirepass", "hunter2"])).contains("hunter2"));
    }
}

mod rewriting {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn only_what_changed_is_touched() {
        let text = "\u{feff}HZ 1\r\n# Memory\r\n  maxmemory\t1GB\r\nhz 2\r\nvm-enabled no\r\nsave 1 1\r\nsave 2 2";
        let files = Files::new(text);
        assert_eq!(files.rewrite(&[]), format!("{text}\r\n"));
        assert_eq!(
            files.rewrite(&[("hz", "3"), ("save", ""), ("requirepass", "a\nport 1")]),
            "\u{feff}hz 3\r\n# Memory\r\n  maxmemory\t1GB\r\nvm-enabled no\r\nsave \"\"\r\n\
             # Generated by CONFIG REWRITE\r\nrequirepass \"a\\nport 1\"\r\n"
        );
    }

    #[test]
    fn an_include_cannot_overrule_a_new_value() {
        let files = Files::new("dir $\nhz 1\ntimeout 1\nsave 1 1\ninclude d/more.conf\n")
            .with("d/more.conf", "hz 2\nsave 2 2\nmaxmemory 5");
        let changes = [("hz", "3"), ("timeout", "3"), ("save", "3 3"), ("maxmemory", "0"), ("dir", "$/d")];
        assert_eq!(
            files.rewrite(&changes),
            "dir $\ntimeout 3\ninclude d/more.conf\n# Generated by CONFIG REWRITE\n\
             dir $/d\nmaxmemory 0\nhz 3\nsave \"\"\nsave 3 3\n"
        );
        assert_eq!(files.rewrite(&[("dir", "$"), ("save", "4 4")]).lines().count(), 9);
    }

    #[test]
    fn any_password_survives() {
        let files = Files::new("");
        let mut random = fastrand::Rng::with_seed(7);
        let awkward = (0..40).map(|_| (0..4).map(|_| random.choice(*b"\"'\\ #xn41\r").unwrap()).collect());
        for requirepass in awkward.chain([(0..=255).collect()]) {
            let config = Config { requirepass, ..Config::default() };
            rewrite(&config, Path::new(&files.main())).unwrap();
            assert_eq!(files.config().requirepass, config.requirepass);
        }
    }

    #[test]
    fn links_and_permissions_are_kept() {
        let files = Files::new("hz 1\n");
        let link = files.0.path().join("link.conf");
        symlink(files.main(), &link).unwrap();
        fs::set_permissions(files.main(), fs::Permissions::from_mode(0o640)).unwrap();
        rewrite(&Config { hz: 2, ..Config::default() }, &link).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(files.main()).unwrap(), "hz 2\n");
        assert_eq!(fs::metadata(files.main()).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(files.folder()).unwrap().count(), 2);
    }

    #[test]
    fn a_file_that_no_longer_loads_is_left_alone_and_a_lost_one_is_made_again() {
        let files = Files::new("hz 1\nnonsense here\n");
        let config = Config { hz: 2, ..Config::default() };
        let error = rewrite(&config, Path::new(&files.main())).unwrap_err();
        assert!(error.to_string().ends_with("redis.conf:2: unknown parameter 'nonsense'"));
        assert_eq!(fs::read_to_string(files.main()).unwrap(), "hz 1\nnonsense here\n");

        fs::remove_file(files.main()).unwrap();
        rewrite(&config, Path::new(&files.main())).unwrap();
        assert_eq!(files.config(), config);
    }
}
