use crate::Audience;
use crate::transcript::{Terminal, transcript};

#[test]
fn a_script_is_one_unit_of_effects_even_if_it_fails() {
    transcript(
        r#"
        > EVAL "redis.call('SET', 'a', 1, 'PX', 50) redis.call('SELECT', 2) redis.call('INCR', 'b') return {err='NO way'}" 0
        (error) NO way
        > EVAL "return redis.call('GET', 'a')" 0
        "1"
        @journal
        MULTI
        SELECT 0
        SET a 1 PXAT 1700000000050
        SELECT 2
        INCR b
        EXEC
    "#,
    );
}

#[test]
fn blocked_clients_are_served_after_the_script() {
    transcript(
        r#"
        2> BLMOVE jobs taken LEFT LEFT 0
        > EVAL "redis.call('LPUSH', 'jobs', 'a') redis.call('LPUSH', 'jobs', 'b') return redis.call('LLEN', 'jobs')" 0
        (integer) 2
        2>
        "b"
    "#,
    );
}

#[test]
fn set_repl_chooses_the_audience_of_commands_but_not_of_expiry() {
    let mut terminal = Terminal::new();
    terminal.act("> SET old v PX 1");
    terminal.act("@advance 5ms");
    terminal.sequencer.cut().for_each(drop);
    let script =
        "for mode = 3, 0, -1 do redis.set_repl(mode) redis.call('SET', 'k', mode) end redis.call('GET', 'old')";
    terminal.act(&format!("> EVAL \"{script}\" 0"));
    terminal.act("> SET after v");
    let audiences = terminal.sequencer.cut().map(|unit| Vec::from_iter(unit.effects().map(|effect| effect.audience)));
    let in_script = vec![Audience::All, Audience::Replicas, Audience::Storage, Audience::All];
    assert_eq!(Vec::from_iter(audiences), [in_script, vec![Audience::All]]);
}

#[test]
fn a_mistake_in_registering_names_the_api_that_was_called() {
    transcript(
        r##"
        > FUNCTION LOAD "#!lua name=a\nredis.register_function()"
        (error) ERR Error registering functions: ERR wrong number of arguments to redis.register_function
        > FUNCTION LOAD "#!lua name=a\nserver.register_function()"
        (error) ERR Error registering functions: ERR wrong number of arguments to server.register_function
    "##,
    );
}

#[test]
fn changes_to_libraries_are_journaled_as_they_came() {
    transcript(
        r##"
        > FUNCTION LOAD "#!lua name=a\nserver.register_function('f',function() return 1 end)"
        "a"
        > FUNCTION DELETE b
        (error) ERR Library not found
        > FCALL F 0
        (integer) 1
        > FUNCTION DELETE a
        OK
        @journal
        SELECT 0
        FUNCTION LOAD #!lua name=a\nserver.register_function(\'f\'function() return 1 end)
        FUNCTION DELETE a
    "##,
    );
}

#[test]
fn eval_keeps_the_500_most_recently_used_scripts_beside_the_loaded_ones() {
    let mut terminal = Terminal::new();
    let script = |number| format!("\"return {number}\"");
    for number in (0..500).chain([0]) {
        terminal.act(&format!("> EVAL {} 0", script(number)));
    }
    terminal.act(&format!("> SCRIPT LOAD {}", script(1)));
    for number in 500..503 {
        terminal.act(&format!("> EVAL {} 0", script(number)));
    }
    let is_cached = [0, 1, 2, 3, 4, 502].map(|number| {
        let sha = ochre_lua::sha1_hex(format!("return {number}").as_bytes());
        terminal.act(&format!("> SCRIPT EXISTS {}", sha.escape_ascii())) == ["[(integer) 1]"]
    });
    assert_eq!(is_cached, [true, true, false, false, true, true]);
}

#[test]
fn sources_are_shown_and_count_against_the_memory_limit() {
    let mut terminal = Terminal::new();
    terminal.act("> CONFIG SET script-memory-limit 1mb");
    let load =
        |terminal: &mut Terminal, n| terminal.act(&format!("> SCRIPT LOAD --{n}{}", "x".repeat(60_000))).concat();
    let sha = load(&mut terminal, 0);
    assert!(terminal.act(&format!("> SCRIPT SHOW {sha}"))[0].starts_with("\"--0xxx"));
    assert_eq!((1..30).find(|&n| load(&mut terminal, n).contains("script-memory-limit")), Some(17));
    terminal.act("> SCRIPT FLUSH");
    assert!(terminal.act(&format!("> SCRIPT SHOW {sha}"))[0].starts_with("(error) NOSCRIPT"));
    assert_eq!(load(&mut terminal, 0), sha);
}

#[test]
fn without_memory_a_script_may_write_only_once_it_has_written_or_if_it_says_so() {
    let mut terminal = Terminal::new();
    terminal.act("> CONFIG SET maxmemory 1");
    for (script, is_refused) in [
        ("return redis.call('SET', 'k', 1)", true),
        ("redis.call('DEL', 'k') return redis.call('SET', 'k', 1)", false),
        ("#!lua\\nreturn 1", true),
        ("#!lua flags=no-writes\\nreturn 1", false),
        ("#!lua flags=allow-oom\\nreturn redis.call('SET', 'k', 1)", false),
    ] {
        let reply = terminal.act(&format!("> EVAL \"{script}\" 0")).concat();
        assert_eq!(
            ["(error)", "(error) OOM"].map(|start| reply.starts_with(start)),
            [is_refused; 2],
            "{script}: {reply}"
        );
    }
}

#[test]
fn a_monitor_sees_the_script_and_then_its_commands() {
    let mut terminal = Terminal::new();
    terminal.act("2> MONITOR");
    terminal.act("> EVAL \"redis.call('SET', KEYS[1], 1.5)\" 1 k");
    let lines = terminal.act("2>");
    assert!(lines.len() == 2 && lines[0].contains(r#""EVAL""#), "{lines:?}");
    assert!(lines[1].ends_with(r#"[0 lua] "SET" "k" "1.5""#), "{lines:?}");
}

#[test]
fn tracking_covers_what_a_script_read_and_not_what_it_declared() {
    let mut terminal = Terminal::new();
    for line in ["> HELLO 3", "> CLIENT TRACKING ON", "> EVAL_RO \"return redis.call('GET', 'read')\" 1 declared"] {
        terminal.act(line);
    }
    terminal.act("2> MSET declared 1 read 1");
    assert_eq!(terminal.act(">"), [r#"["invalidate", ["read"]]"#]);
}

#[test]
fn a_pause_of_writes_holds_only_the_scripts_that_may_write() {
    transcript(
        r##"
        > FUNCTION LOAD "#!lua name=a\nredis.register_function{function_name='f', callback=function() return 1 end, flags={'no-writes'}}"
        "a"
        > CLIENT PAUSE 1000 WRITE
        OK
        2> FCALL f 0
        (integer) 1
        2> MULTI
        OK
        2> EVAL "#!lua flags=no-writes\nreturn 2" 0
        QUEUED
        2> EXEC
        [(integer) 2]
        2> EVAL "return 3" 0
        > CLIENT UNPAUSE
        OK
        2>
        (integer) 3
    "##,
    );
}

#[test]
fn a_mistake_in_registering_names_the_api_as_the_library_did() {
    transcript(
        r##"
        > FUNCTION LOAD "#!lua name=a\nserver.register_function()"
        (error) ERR Error registering functions: ERR wrong number of arguments to server.register_function
    "##,
    );
}

#[test]
fn the_debugger_is_refused_rather_than_ignored() {
    transcript("> SCRIPT DEBUG YES\n(error) ERR ochre has no Lua debugger\n> SCRIPT DEBUG NO\nOK");
}
