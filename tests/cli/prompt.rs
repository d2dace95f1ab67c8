//! The prompt, through a pseudo-terminal.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ochre_testkit::wait_until;

use crate::terminal::Terminal;
use crate::{cli, ochre};

#[test]
fn it_completes_hints_and_shows_the_state_of_the_connection() {
    let server = ochre().start();
    let mut terminal = Terminal::open(cli(server.port()));
    terminal.see(&format!("127.0.0.1:{}> ", server.port()));
    terminal.press("hincrbyf\t").see("key field increment");
    terminal.press("h ").see("\x1b[90mfield increment");
    terminal.enter("f 1.5", "\"1.5\"\r\n", "> ");
    terminal.enter("CONFIG GE\tmaxmemory-po\t", "2) \"noeviction\"\r\n", "> ");
    terminal.enter("set k v keep\t", "OK\r\n", "> ");
    terminal.enter("help client kill", "CLIENT KILL ", "> ");
    terminal.enter("select 2", "OK\r\n", "[2]> ");
    terminal.enter("multi", "OK\r\n", "[2](TX)> ");
    terminal.enter("select 3", "QUEUED\r\n", "[2](TX)> ");
    terminal.enter("exec", "1) OK\r\n", "[3]> ");
    terminal.enter("shutdown nosave", "\n", "not connected> ");
    assert_eq!(terminal.press("\x04").status(), Some(0));
}

#[test]
fn the_history_outlives_it_and_holds_no_password() {
    let server = ochre().start();
    let history = server.dir().join(".ochre_history");
    let open = || {
        let mut command = cli(server.port());
        command.env_remove("REDISCLI_HISTFILE").env("HOME", server.dir());
        let mut terminal = Terminal::open(command);
        terminal.see("> ");
        terminal
    };
    let mut terminal = open();
    terminal.enter("\x1b[200~incr visits\nauth hunter2\x1b[201~", "(error)", "> ");
    for (line, reply) in [
        ("AUTH hunter2", "(error)"),
        ("1 auth hunter2", "(error)"),
        ("auth \"hunter2", "Invalid"),
        ("hello 3 auth ann hunter2", "(error)"),
        ("acl setuser ann >hunter2", "OK\r\n"),
        ("config set hz 10 MasterAuth hunter2", "OK\r\n"),
        ("sentinel set m auth-pass hunter2", "(error)"),
    ] {
        terminal.enter(line, reply, "> ");
    }
    assert_eq!(terminal.press("\x03").status(), Some(0));
    assert!(!fs::read_to_string(&history).unwrap().contains("hunter2"));
    assert_eq!(fs::metadata(&history).unwrap().permissions().mode() & 0o777, 0o600);
    open().enter("\x1b[A", "(integer) 2", "> ");
}

#[test]
fn a_key_interrupts_a_subscription_and_ctrl_c_ends_it() {
    let server = ochre().start();
    let (mut client, mut terminal) = (server.client(), Terminal::open(cli(server.port())));
    terminal.see("> ");
    terminal.enter("subscribe news", "(integer) 1", "Reading messages");
    client.run("PUBLISH news extra");
    terminal.see("3) \"extra\"");
    terminal.press("s").see("(subscribed mode)> ");
    terminal.enter("ubscribe more", "(integer) 2", "Reading messages");
    let plain = format!(":{}> ", server.port());
    terminal.press("\x03").see(&plain);
    wait_until(|| client.run("PUBLISH news late").integer() == 0);

    terminal.enter("monitor", "OK\r\n", "Reading messages");
    client.run("GET overheard");
    terminal.see("\"GET\" \"overheard\"");
    terminal.press("\x03").see(&plain);
    terminal.enter("ping", "PONG", &plain);
}
