//! Rows of real databases. Starting one takes long, so each kind goes through all the scenes in one test.

mod following;
mod reading;
mod shop;
mod writing;

use ochre_testkit::{DatabaseKind, Server, ServerBuilder};

use self::shop::Shop;

type Scene = fn(&mut Shop);

const SCENES: &[(&str, Scene)] = &[
    ("misses", reading::misses_share_one_query),
    ("cold", reading::transactions_and_scripts_work_on_a_cold_cache),
    ("spelling", reading::a_row_has_one_key_and_no_text_becomes_sql),
    ("warm", reading::a_mapping_is_warmed),
    ("mistakes", reading::a_wrong_setting_is_named_without_the_password),
    ("through", writing::a_write_through_is_the_database_s_to_refuse),
    ("pending", writing::pending_changes_outlast_all_that_happens_to_the_cache),
    ("rejected", writing::a_rejected_row_blocks_no_other),
    ("increments", writing::increments_survive_a_kill_and_an_outage),
    ("changes", following::each_kind_of_change_reaches_the_cache),
    ("resuming", following::a_feed_resumes_or_drops_the_rows),
    ("races", following::the_cache_ends_equal_to_the_table),
];

fn ochre() -> ServerBuilder {
    Server::ochre(env!("CARGO_BIN_EXE_ochre")).args(["--workers", "2"])
}

/// `OCHRE_ORIGIN_SCENES` names some of them.
fn play(kind: DatabaseKind) {
    let Some(mut shop) = Shop::open(kind) else { return };
    let wanted = std::env::var("OCHRE_ORIGIN_SCENES").ok();
    for (name, scene) in SCENES.iter().filter(|(name, _)| wanted.as_ref().is_none_or(|it| it.contains(name))) {
        println!("{kind:?}: {name}");
        shop.restock();
        scene(&mut shop);
    }
}

#[test]
fn with_postgresql() {
    play(DatabaseKind::Postgres);
}

#[test]
fn with_mysql() {
    play(DatabaseKind::MySql);
}

#[test]
fn a_configuration_that_cannot_work_is_refused() {
    let origin = "origin shop postgres://app:hunter2@127.0.0.1:1/shop\n";
    for (rest, cause) in [
        ("origin-map a:* shop t key id\norigin-map a:b* shop t key id", "overlaps with a:*"),
        ("origin-map a:* shop t key id\norigin-map *:b shop t key id", "overlaps"),
        ("origin-map a:*:* shop t key id", "one *"),
        ("origin-map a:* shop t", "key COLUMN"),
        ("origin-map a:* other t key id", "needs an 'origin' line"),
        ("origin-map a:* shop t key id db 16", "below 'databases'"),
        ("origin shop mysql://app:hunter2@127.0.0.1:1/shop", "already"),
        ("origin x postgres://app:1/hunter2@127.0.0.1:1/shop\norigin-map a:* x t key id", "percent-encoded"),
        ("cluster-enabled yes", "cannot be combined"),
        ("consistency strong", "cannot be combined"),
    ] {
        let error = format!("{:#}", ochre().config(format!("{origin}{rest}\n")).try_start().err().expect(rest));
        assert!(error.contains(cause) && !error.contains("hunter2"), "{rest}: {error}");
    }
}

#[test]
fn changes_that_wait_for_a_mapping_move_with_their_database() {
    let mut server = ochre().config("").start();
    let mut restart = |config: &str, db: u8| {
        assert_eq!(server.client().run("SAVE").text(), "OK");
        server.kill();
        std::fs::write(server.config_path(), config).unwrap();
        server.restart(&[]);
        let mut client = server.client();
        client.run(&format!("SELECT {db}"));
        client
    };
    restart("", 1).run("HSET __ochre:{1}pending:user:1 name =Ann");
    let mut client = restart("origin shop postgres://app@127.0.0.1:1/shop\norigin-map a:* shop t key id\n", 2);
    assert_eq!(client.run("SWAPDB 1 2").text(), "OK");
    assert_eq!(client.run("DBSIZE").integer(), 0);
    assert_eq!(client.run("FLUSHALL").text(), "OK");
    assert_eq!(restart("", 2).run("HGET __ochre:{1}pending:user:1 name").text(), "=Ann");
}
