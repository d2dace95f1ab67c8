//! Writers that can tell whether anything was lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ochre_testkit::{Cluster, ClusterClient, Value, wait_until};

/// Each adds new members to sets in many slots, which is harmless to repeat.
pub(crate) struct Writers {
    threads: Vec<JoinHandle<usize>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    must_stop: AtomicBool,
    writes: AtomicUsize,
}

const WRITERS: usize = 2;
const KEYS: usize = 400;

impl Writers {
    pub(crate) fn start(cluster: &Cluster) -> Self {
        let shared = Arc::<Shared>::default();
        let spawn = |writer| {
            let (client, shared) = (cluster.client(), Arc::clone(&shared));
            thread::spawn(move || write(writer, client, &shared))
        };
        let writers = Self { threads: (0..WRITERS).map(spawn).collect(), shared };
        writers.wait_for_writes(WRITERS * KEYS);
        writers
    }

    pub(crate) fn wait_for_writes(&self, count: usize) {
        let goal = self.shared.writes.load(Ordering::Relaxed) + count;
        wait_until(|| self.shared.writes.load(Ordering::Relaxed) >= goal);
    }

    /// Stops them, and checks that the cluster has all that they were told it had. Gives the number of keys.
    pub(crate) fn check(mut self, cluster: &Cluster) -> i64 {
        self.wait_for_writes(100);
        self.shared.must_stop.store(true, Ordering::Relaxed);
        let counts = Vec::from_iter(self.threads.drain(..).map(|thread| thread.join().unwrap()));
        let mut client = cluster.client();
        for (writer, &count) in counts.iter().enumerate() {
            for key in 0..KEYS {
                let members = (key..count).step_by(KEYS).count() as i64;
                assert_eq!(client.run(&format!("SCARD {writer}:{key}")), Value::Integer(members), "{writer}:{key}");
            }
        }
        counts.iter().map(|&count| count.min(KEYS) as i64).sum()
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.shared.must_stop.store(true, Ordering::Relaxed);
    }
}

fn write(writer: usize, mut client: ClusterClient, shared: &Shared) -> usize {
    let mut count = 0;
    while !shared.must_stop.load(Ordering::Relaxed) {
        let reply = client.run(&format!("SADD {writer}:{} {count}", count % KEYS));
        assert!(!reply.is_error(), "{reply}");
        shared.writes.fetch_add(1, Ordering::Relaxed);
        count += 1;
        thread::sleep(Duration::from_micros(200));
    }
    count
}
