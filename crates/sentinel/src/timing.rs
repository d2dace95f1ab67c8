//! The periods of the protocol, which are Redis's and which SENTINEL DEBUG changes.

/// A span of time, or a time on a monotonic clock.
pub type Millis = u64;

/// Longer spans count as this one, some thousands of years, so that no sum of a few can overflow.
pub(crate) const FOREVER: Millis = 1 << 48;

macro_rules! timing {
    ($($(#[$doc:meta])* $field:ident: $name:literal = $default:literal,)+) => {
        #[derive(Clone, Copy)]
        pub(crate) struct Timing {
            $($(#[$doc])* pub(crate) $field: Millis,)+
        }

        impl Timing {
            pub(crate) const DEFAULT: Self = Self { $($field: $default,)+ };

            pub(crate) fn by_name(&mut self) -> impl Iterator<Item = (&'static str, &mut Millis)> {
                [$(($name, &mut self.$field),)+].into_iter()
            }
        }
    };
}

timing! {
    info_period: "INFO-PERIOD" = 10_000,
    ping_period: "PING-PERIOD" = 1000,
    /// Between two questions to a peer about a primary that is down.
    ask_period: "ASK-PERIOD" = 1000,
    hello_period: "PUBLISH-PERIOD" = 2000,
    default_down_after: "DEFAULT-DOWN-AFTER" = 30_000,
    default_failover_timeout: "DEFAULT-FAILOVER-TIMEOUT" = 180_000,
    /// A gap between two steps that shows the process to have been stalled.
    tilt_trigger: "TILT-TRIGGER" = 2000,
    tilt_period: "TILT-PERIOD" = 30_000,
    /// How long a replica may take to accept its new primary.
    reconfigure_timeout: "SLAVE-RECONF-TIMEOUT" = 10_000,
    /// A silent link is not replaced before it is this old.
    min_link_age: "MIN-LINK-RECONNECT-PERIOD" = 15_000,
    election_timeout: "ELECTION-TIMEOUT" = 10_000,
    script_max_runtime: "SCRIPT-MAX-RUNTIME" = 60_000,
    script_retry_delay: "SCRIPT-RETRY-DELAY" = 30_000,
}

/// The period of a poll for something that has been awaited for `waited`: short at first, and at last `longest`.
pub(crate) fn eager_period(waited: Millis, longest: Millis) -> Millis {
    (waited / 2).max(25).min(longest)
}
