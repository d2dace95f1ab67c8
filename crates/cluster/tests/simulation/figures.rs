//! The table of docs/cluster.md.

use ochre_cluster::Millis;

use crate::world::World;

const NODE_TIMEOUT: Millis = 15_000;
const QUIET_SECONDS: u64 = 60;
const SEEDS: u64 = 5;

#[test]
#[ignore = "it prints figures, and takes minutes"]
fn traffic_and_convergence_by_size() {
    println!("| Nodes | Messages/s | KB/s | Creation | A node joins | Failover | A partition heals |");
    println!("|{}", " ---: |".repeat(7));
    for nodes in [6, 20, 50, 100, 200] {
        let runs = Vec::from_iter((0..SEEDS).map(|seed| measure(seed, nodes).unwrap()));
        let median = |column: usize| {
            let mut figures = Vec::from_iter(runs.iter().map(|run| run[column]));
            figures.sort_by(f64::total_cmp);
            format!(" {:.1}{} |", figures[figures.len() / 2], if column < 2 { "" } else { " s" })
        };
        println!("| {nodes} |{}", String::from_iter((0..6).map(median)));
    }
}

fn measure(seed: u64, nodes: usize) -> Result<[f64; 6], String> {
    let mut world = World::empty(seed, NODE_TIMEOUT);
    let creation = world.create(nodes, nodes / 2)?;
    world.run_for(2 * NODE_TIMEOUT);
    world.network.traffic = (0, 0);
    world.run_for(1000 * QUIET_SECONDS);
    let [messages, bytes] =
        <[u64; 2]>::from(world.network.traffic).map(|it| it as f64 / (QUIET_SECONDS * nodes as u64) as f64);

    world.crash(1, false);
    let failover = world.converge()?;
    world.start(1);
    world.converge()?;

    // A third of the primaries are cut off from all others, their replicas included, and are replaced.
    let cut_off = Vec::from_iter(world.owners().into_iter().take(nodes / 6));
    world.weather.zones = (0..nodes).map(|host| if cut_off.contains(&host) { 1 } else { 2 }).collect();
    world.run_for(4 * NODE_TIMEOUT);
    world.weather.zones.clear();
    let healing = world.converge()?;

    world.add_newcomer();
    let joining = world.converge()?;
    let [creation, joining, failover, healing] = [creation, joining, failover, healing].map(|it| it as f64 / 1000.0);
    Ok([messages, bytes / 1000.0, creation, joining, failover, healing])
}
