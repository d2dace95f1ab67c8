//! What the differential test cannot show: time, other connections, and the whole command table.

use crate::command::key_spec::{Begin, KeyFlags};
use crate::command::syntax::{Argument, Kind};
use crate::command::{Command, Flags, TABLE};
use crate::transcript::{Terminal, transcript};

/// The words for some arguments, with every option given. Each key is `key`.
fn spell(arguments: &[Argument], choice: usize, words: &mut Vec<String>) {
    for argument in arguments {
        words.extend(argument.token.map(String::from));
        match argument.kind {
            Kind::Key => words.push("key".into()),
            Kind::OneOf => spell(&argument.children[choice % argument.children.len()..][..1], choice, words),
            Kind::Block => spell(&argument.children, choice, words),
            Kind::PureToken => {}
            _ => words.push("1".into()),
        }
    }
}

fn requests_of(command: &Command) -> impl Iterator<Item = Vec<String>> {
    (0..3).map(|choice| {
        let mut words = Vec::from_iter(command.name.split('|').map(String::from));
        spell(&command.arguments(), choice, &mut words);
        words
    })
}

fn runnable() -> impl Iterator<Item = &'static Command> {
    TABLE.all().filter(|command| command.accepts(requests_of(command).next().unwrap().len()))
}

#[test]
fn no_command_but_those_that_log_in_or_leave_runs_before_a_login() {
    let mut terminal = Terminal::new();
    terminal.act("> CONFIG SET requirepass secret");
    assert!(runnable().count() + 20 > TABLE.all().count());
    let mut open = Vec::new();
    for command in runnable() {
        // A longer request would be refused for its length.
        let words = requests_of(command).next().unwrap();
        let reply = terminal.act(&format!("2> {}", words[..words.len().min(10)].join(" "))).concat();
        terminal.act("@disconnect 2");
        open.extend((!reply.contains("NOAUTH Authentication required")).then_some(&*command.name));
    }
    open.sort_unstable();
    assert_eq!(open, ["auth", "hello", "quit", "reset"]);
}

#[test]
fn no_command_runs_for_a_user_without_commands() {
    let mut terminal = Terminal::new();
    terminal.act("> ACL SETUSER u on nopass ~* &*");
    terminal.act("2> AUTH u x");
    for command in runnable().filter(|command| !command.is(Flags::NO_AUTH)) {
        let reply = terminal.act(&format!("2> {}", requests_of(command).next().unwrap().join(" "))).concat();
        assert!(reply.contains(&format!("NOPERM User u has no permissions to run the '{}'", command.name)), "{reply}");
    }
}

#[test]
fn each_key_of_each_command_is_checked_directly_in_a_transaction_and_in_a_script() {
    let (mut terminal, mut checked) = (Terminal::new(), 0);
    terminal.act("> ACL SETUSER u on nopass ~key &* +@all");
    terminal.act("2> AUTH u x");
    for (command, words) in runnable().flat_map(|command| requests_of(command).map(move |words| (command, words))) {
        let has_keys = command.keys.iter().any(|spec| !spec.flags.contains(KeyFlags::NOT_KEY));
        assert!(!has_keys || words.contains(&"key".into()), "{words:?}");
        for index in (command.name.split('|').count()..words.len()).filter(|&index| words[index] == "key") {
            let mut words = words.clone();
            words[index] = "other".into();
            // Only the last destination is written to.
            if command.keys.iter().any(|spec| matches!(spec.begin, Begin::Keyword { keyword: "STORE", .. })) {
                words.truncate(words.len().min(index.max(7) + 1));
            }
            let request = words.join(" ");
            let mut lines = vec![request.clone(), format!("MULTI\n{request}\nDISCARD")];
            let script = format!("EVAL \"return redis.call(unpack(ARGV))\" 0 {request}");
            lines.extend((!command.is(Flags::NOSCRIPT)).then_some(script));
            for line in lines {
                let reply = String::from_iter(line.lines().flat_map(|line| terminal.act(&format!("2> {line}"))));
                assert!(reply.contains("No permissions to access a key"), "{line}: {reply}");
            }
            checked += 1;
        }
    }
    assert!(checked > 600, "{checked}");
}

#[test]
fn commands_that_name_keys_of_their_own_accord_are_dangerous_or_keep_quiet() {
    let mut terminal = Terminal::new();
    terminal.act(&format!("> SET secret:1 {}", "v".repeat(30_000)));
    terminal.act("> SETRANGE secret:1 2000000 v");
    assert!(terminal.act("> MEMORY DOCTOR").concat().contains("secret"));
    terminal.act("> ACL SETUSER u on nopass ~mine:* +@all -@dangerous");
    terminal.act("2> AUTH u x");
    for line in ["KEYS *", "TOPKEYS BIG", "TOPKEYS HOT", "MEMORY PREFIXES", "HOTKEYS GET", "MONITOR", "SLOWLOG GET"] {
        assert!(terminal.act(&format!("2> {line}"))[0].starts_with("(error) NOPERM"), "{line}");
    }
    assert!(!terminal.act("2> MEMORY DOCTOR").concat().contains("secret"));
}

#[test]
fn a_change_holds_for_those_who_are_blocked_subscribed_or_queueing() {
    transcript(
        r#"
        > ACL SETUSER u on nopass ~from ~to &news &sport +@all
        OK
        @quietly 2> AUTH u x
        @quietly 3> AUTH u x
        @quietly 4> AUTH u x
        @quietly 5> AUTH u x
        @quietly 6> AUTH u x
        2> BLMOVE from to LEFT LEFT 0
        3> BLPOP from 0
        @quietly 4> SUBSCRIBE news sport
        @quietly 5> SUBSCRIBE news
        @quietly 6> MULTI
        6> SET to 1
        QUEUED
        > ACL SETUSER u resetkeys ~from resetchannels &news
        OK
        > RPUSH from job
        (integer) 1
        2>
        (error) NOPERM No permissions to access a key
        3>
        ["from", "job"]
        @quietly > PUBLISH sport goal
        4>
        (closed)
        @quietly > PUBLISH news item
        5>
        ["message", "news", "item"]
        6> EXEC
        [(error) NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This command is no longer allowed for the following reason: no permission to touch the specified keys]
    "#,
    );
}

#[test]
fn deleting_a_user_closes_its_connections_even_if_the_name_returns() {
    transcript(
        r#"
        > ACL SETUSER u on nopass ~* +@all
        OK
        @quietly 2> AUTH u x
        @quietly 3> AUTH u x
        2> BLPOP queue 0
        3> ACL DELUSER u
        (integer) 1
        (closed)
        > ACL SETUSER u on nopass ~* +@all
        OK
        > RPUSH queue job
        (integer) 1
        2> PING
        (closed)
        > LLEN queue
        (integer) 1
    "#,
    );
}

#[test]
fn alike_refusals_share_an_entry_for_a_minute_and_the_log_is_bounded() {
    let mut terminal = Terminal::new();
    let counts = |terminal: &mut Terminal| {
        let log = terminal.act("> ACL LOG 100").concat();
        String::from_iter(log.split(r#""count", (integer) "#).skip(1).map(|entry| &entry[..1]))
    };
    for line in ["> AUTH a x", "> AUTH b x", "@advance 60000ms", "> AUTH a x", "@advance 1ms", "> AUTH b x"] {
        terminal.act(line);
    }
    assert_eq!(counts(&mut terminal), "121");
    terminal.act("> CONFIG SET acllog-max-len 2");
    terminal.act(&format!("> AUTH {} x", "c".repeat(50_000)));
    assert_eq!(counts(&mut terminal), "11");
    assert!(terminal.act("> ACL LOG").concat().len() < 4000);
}

#[test]
fn no_password_reaches_an_error_the_slow_log_or_a_monitor() {
    let mut terminal = Terminal::new();
    terminal.act("> CONFIG SET slowlog-log-slower-than 0");
    terminal.act("2> MONITOR");
    let mut seen = String::new();
    for line in [
        "> ACL SETUSER u on >hunter2 <hunter22",
        "> ACL SETUSER u (+get >hunter2)",
        "> ACL SETUSER u (>hunter2",
        "> ACL SETUSER u on >hunter2",
        "3> AUTH u hunter22",
        "3> HELLO 2 AUTH u hunter2",
        "> ACL DRYRUN u AUTH u hunter2",
        "> CONFIG SET masterauth hunter2 requirepass hunter2",
        "> SLOWLOG GET -1",
        "> ACL LOG",
        "> ACL LIST",
        "2>",
    ] {
        seen += &terminal.act(line).concat();
    }
    assert!(seen.contains("(redacted)") && !seen.contains("hunter2"), "{seen}");
}
