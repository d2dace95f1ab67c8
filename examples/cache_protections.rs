//! Counts a database's queries with and without each of the cache's protections.
//!
//! It empties the cache and replaces the table `products`, so give it servers of its own:
//! `cargo run --example cache_protections redis://127.0.0.1:6379 postgres://app@127.0.0.1/scratch`

mod cache_experiments;
mod get_or_load;

fn main() -> anyhow::Result<()> {
    let [_, cache, database] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: cache_protections CACHE_URL DATABASE_URL");
    };
    let shop = cache_experiments::Shop::open(cache, database)?;
    cache_experiments::ALL.iter().try_for_each(|experiment| experiment(&shop))
}
