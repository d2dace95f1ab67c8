//! Users and renamed commands in files.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ochre_testkit::{Peer, Server, ServerBuilder};

use crate::{Connection, ochre};

const USERS: &str =
    "user app on >secret ~app:* &news +@read +set -module (+del ~tmp:*)\nuser default on >admin ~* &* +@all\n";

fn listing(server: &Server) -> String {
    let mut client = server.client();
    client.ok("AUTH admin");
    client.run("ACL LIST").to_string()
}

fn refusal(builder: ServerBuilder) -> String {
    let error = format!("{:#}", builder.try_start().err().expect("the server does not start"));
    assert!(!error.contains("hunter2"), "{error}");
    error
}

#[test]
fn an_acl_file_loads_however_it_was_saved_and_goes_to_redis_and_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("users.acl");
    let with_file = |builder: ServerBuilder| builder.args(["--aclfile"]).args([&path]).start();
    fs::write(&path, USERS).unwrap();
    let server = with_file(ochre());
    let (clean, mut admin) = (listing(&server), server.client());
    admin.ok("AUTH admin");
    for text in [
        format!("\u{feff}{}", USERS.replace('\n', "\r\n")),
        format!("# The shop\n\n  {}", USERS.replace(' ', " \t").replace("user", "USER").trim_end()),
        USERS.replace('\n', "\r"),
    ] {
        fs::write(&path, &text).unwrap();
        admin.ok("ACL LOAD");
        assert_eq!(listing(&server), clean, "{text:?}");
    }

    fs::remove_file(&path).unwrap();
    admin.ok("ACL SAVE");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0);
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    let redis = with_file(redis);
    assert_eq!(listing(&redis), clean);
    assert_eq!(redis.client().pipeline([["AUTH", "admin"], ["ACL", "SAVE"]])[1].text(), "OK");
    assert_eq!(listing(&with_file(ochre())), clean);
}

#[test]
fn loading_keeps_the_connections_of_users_who_stay_and_a_bad_file_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("users.acl");
    fs::write(&path, "user app on nopass ~* +@all\nuser old on nopass +ping\n").unwrap();
    let builder = ochre().args(["--requirepass", "admin", "--aclfile"]).args([&path]);
    let server = builder.start();
    let [mut admin, mut app, mut old] = ["admin", "app x", "old x"].map(|login| {
        let mut client = server.client();
        client.ok(&format!("AUTH {login}"));
        client
    });
    let before = listing(&server);
    for (text, cause) in [
        ("user a on\nuser a off", "users.acl:2: Duplicate user 'a'"),
        ("\nuser a on hunter2", "users.acl:2: rule 2: Syntax error"),
        ("user a >hunter2 +gte", "users.acl:1: Error in applying operation '+gte'"),
        ("user a on # the app", "a comment needs a line of its own"),
        ("user a (+get", "Unmatched parenthesis"),
        ("hunter2", "users.acl:1 should start with user keyword"),
        ("u\0s\0e\0r\0", "UTF-16"),
    ] {
        fs::write(&path, text).unwrap();
        let error = admin.run("ACL LOAD");
        assert!(error.text().contains(cause) && !error.text().contains("hunter2"), "{error}");
        assert!(refusal(builder.clone()).contains(cause));
    }
    assert_eq!(listing(&server), before);

    fs::write(&path, "user app on nopass ~* +get").unwrap();
    admin.ok("ACL LOAD");
    assert!(app.run("GET key").is_null() && app.run("SET key value").text().starts_with("NOPERM"));
    assert_eq!(old.read_until_closed(), b"");
    assert!(server.client().run("PING").text().starts_with("NOAUTH"));
}

#[test]
fn a_rewritten_configuration_has_the_users_and_keeps_the_lines_that_still_hold() {
    let server = ochre().config(format!("{USERS}user gone on\n")).start();
    let mut admin = server.client();
    admin.ok("AUTH admin");
    admin.run("ACL DELUSER gone");
    admin.call(["ACL", "SETUSER", "new\"\x01", "on", ">\n", "~'\\", "(~#\"", "+get)"]);
    for name in ["a\nuser", "a b"] {
        assert!(admin.call(["ACL", "SETUSER", name]).is_error());
        assert!(admin.call(["ACL", "SETUSER", "app", &format!("~{name}")]).is_error());
        assert!(admin.call(["ACL", "SETUSER", "app", &format!("+select|{name}")]).is_error());
    }
    assert!(admin.call(["ACL", "SETUSER", "app", "(~a) +@all)"]).is_error());
    admin.ok("CONFIG REWRITE");
    let text = fs::read_to_string(server.config_path()).unwrap();
    assert!(text.starts_with(USERS) && !text.contains("gone"), "{text}");
    assert_eq!(listing(&ochre().config(text).start()), listing(&server));

    admin.ok("CONFIG SET requirepass changed");
    admin.ok("CONFIG REWRITE");
    let restarted = ochre().config(fs::read(server.config_path()).unwrap()).start();
    restarted.client().ok("AUTH changed");
    assert!(restarted.client().run("AUTH admin").is_error());
}

#[test]
fn an_administrator_cannot_outrun_its_own_deletion() {
    let server = ochre().start();
    let mut admin = server.client();
    for _ in 0..100 {
        admin.ok("ACL SETUSER rogue on nopass +@all");
        let mut rogue = server.client();
        rogue.ok("AUTH rogue x");
        rogue.send_raw("ACL SETUSER rogue on nopass +@all\r\n".repeat(200));
        rogue.read();
        assert_eq!(admin.run("ACL DELUSER rogue").integer(), 1);
        rogue.read_until_closed();
        assert!(admin.run("ACL GETUSER rogue").is_null());
    }
}

#[test]
fn mistakes_in_the_configuration_stop_the_start_and_name_their_line() {
    for (lines, cause) in [
        ("user a >hunter2 +nope", "redis.conf:2: Error in applying operation '+nope'"),
        ("user a on\naclfile /dev/null", "redis.conf:2: users belong either here or in aclfile"),
        ("rename-command nope hunter2", "redis.conf:2: there is no command 'nope' to rename"),
        ("rename-command get set", "redis.conf:2: the new name of 'get' is taken"),
        ("rename-command get", "redis.conf:2: bad 'rename-command'"),
    ] {
        let error = refusal(ochre().config(format!("hz 10\n{lines}\n")));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_renamed_command_has_only_its_new_name_and_its_log_loads_without_the_rename() {
    let renames = "rename-command FLUSHALL \"\"\nrename-command del ''\nrename-command module ''\n\
                   rename-command INCR a-rather-long-secret\nrename-command config cfg\nappendonly yes\nsave ''\n";
    let folder = tempfile::tempdir().unwrap();
    let start = |config: &str| ochre().config(config).args(["--dir"]).args([folder.path()]).start();
    let mut server = start(renames);
    let mut client = server.client();
    for line in
        ["FLUSHALL", "INCR n", "CONFIG GET hz", "a-rather-long-secre7 n", "EVAL return(redis.call('incr','n')) 0"]
    {
        assert!(client.run(line).text().to_lowercase().starts_with("err unknown"), "{line}");
    }
    assert_eq!(client.run("A-Rather-Long-Secret n").integer(), 1);
    assert_eq!(client.run("EVAL return(redis.call('a-rather-long-secret','n')) 0").integer(), 2);
    assert_eq!(client.run("CFG GET hz").items().len(), 2);
    assert!(client.run("COMMAND INFO flushall").items()[0].is_null());
    assert!(!client.run("COMMAND").to_string().contains("secret"));
    // The journal has this as DEL.
    client.pipeline([vec!["SET", "gone", "1"], vec!["EXPIRE", "gone", "0"]]);
    for config in [renames, "appendonly yes\nsave ''\n"] {
        client.send(["SHUTDOWN"]);
        server.wait_for_exit();
        server = start(config);
        client = server.client();
        assert_eq!(client.run("MGET n gone").to_string(), r#"["2", $-1]"#);
    }
}
