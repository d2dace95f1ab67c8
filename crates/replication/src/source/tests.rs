use ochre_config::OutputLimit;

use super::*;

const START: Duration = Duration::ZERO;
const KIB: u64 = 1024;

fn config() -> Config {
    let mut config = Config { repl_backlog_size: 64 * KIB, ..Config::default() };
    config.client_output_buffer_limit.replica =
        OutputLimit { hard_bytes: 1024 * KIB, soft_bytes: 256 * KIB, soft_seconds: 5 };
    config
}

fn source() -> (Source, ReplicationId) {
    let (mut source, id) = (Source::new(ReplicationId::random()), ReplicationId::random());
    source.adopt(START, Position { id, offset: 0, db: DbId(0) });
    (source, id)
}

fn write(source: &mut Source, now: Duration, len: u64) {
    source.append(now, &vec![b'x'; len as usize], &config());
}

fn ask(source: &mut Source, id: ReplicationId, offset: u64) -> (ReplicaId, Admission) {
    let start = SyncStart::Resume { id: Some(id), offset: Some(offset) };
    let request = SyncRequest { start, takes_new_id: true, ..SyncRequest::default() };
    source.admit(START, &request, Primary::new(b"replica", 1).unwrap())
}

#[test]
fn a_replica_resumes_only_from_a_point_that_this_history_has_passed_and_still_holds() {
    let (mut source, old) = source();
    write(&mut source, START, 200 * KIB);
    let (branched_at, new) = (source.offset(), ReplicationId::random());
    source.branch(START, new);
    write(&mut source, START, 10);
    for (id, offset, resumes) in [
        (old, branched_at, true),
        (old, branched_at - 60 * KIB, true),
        (old, branched_at + 1, false),
        (old, branched_at - 100 * KIB, false),
        (new, branched_at + 10, true),
        (new, branched_at + 11, false),
        (ReplicationId::random(), branched_at, false),
    ] {
        assert_eq!(ask(&mut source, id, offset).1 == Admission::Continue(new, offset), resumes, "at {offset}");
    }
    assert_eq!((source.counts.partial_syncs, source.counts.refused_partial_syncs), (3, 4));
}

#[test]
fn the_limits_end_a_lagging_replica_but_not_one_that_is_catching_up_with_a_snapshot() {
    let (mut source, id) = source();
    let [hard, soft] = [(); 2].map(|()| ask(&mut source, id, 0).0);
    let (syncing, _) = ask(&mut source, ReplicationId::random(), 0);
    source.enlist(syncing, Ticket(1));
    source.start_snapshot(Ticket(1));

    write(&mut source, START, 1000 * KIB);
    source.take(soft, 500 * KIB as usize, &mut Vec::new());
    write(&mut source, START, 100 * KIB);
    assert_eq!(source.waiting(hard), Err(Dismissal::Lagging));
    source.tick(Duration::from_secs(5), &config());
    assert_eq!(source.waiting(soft), Ok((600 * KIB, false)));
    source.tick(Duration::from_secs(6), &config());
    assert_eq!(source.waiting(soft), Err(Dismissal::Lagging));
    assert_eq!(source.waiting(syncing), Ok((1100 * KIB, true)));

    source.take(syncing, usize::MAX, &mut Vec::new());
    source.tick(Duration::from_secs(6), &config());
    assert!(source.memory_bytes() <= 96 * KIB);
}

#[test]
fn a_write_has_a_copy_once_a_replica_confirms_the_end_of_its_cut() {
    let (mut source, id) = source();
    let (replica, _) = ask(&mut source, id, 0);
    source.note_cut(4);
    assert_eq!(source.copies(0), Copies::default());
    for cut in [5, 6] {
        write(&mut source, START, 100);
        source.note_cut(cut);
    }
    source.hear(START, replica, Remark::Confirms { applied: 199, stored: Some(99) });
    let counts = [0, 5, 6, 7].map(|cut| source.copies(cut)).map(|copies| (copies.applied, copies.stored));
    assert_eq!(counts, [(1, 1), (1, 0), (0, 0), (0, 0)]);
}
