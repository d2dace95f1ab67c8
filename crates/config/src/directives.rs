//! Lines of a file that are not parameters, and so are unknown to `CONFIG GET` and `CONFIG SET`.

#[derive(Clone, Copy)]
pub(crate) enum Directive {
    Include,
    User,
    Rename,
    Sentinel,
    /// Dropped from Redis at some point, but still in old files.
    Retired,
    Refused(&'static str),
}

const DIRECTIVES: &[(Directive, &[&str])] = &[
    (Directive::Include, &["include"]),
    (Directive::User, &["user"]),
    (Directive::Rename, &["rename-command"]),
    (Directive::Refused("ochre cannot load Redis modules"), &["loadmodule"]),
    (Directive::Sentinel, &["sentinel"]),
    (
        Directive::Retired,
        &[
            "aof-load-broken",
            "aof-load-broken-max-size",
            "glueoutputbuf",
            "gopher-enabled",
            "hash-max-zipmap-entries",
            "hash-max-zipmap-value",
            "io-threads-do-reads",
            "list-max-ziplist-entries",
            "list-max-ziplist-value",
            "lua-replicate-commands",
            "really-use-vm",
            "vm-enabled",
            "vm-max-memory",
            "vm-max-threads",
            "vm-page-size",
            "vm-pages",
            "vm-swap-file",
        ],
    ),
];

pub(crate) fn find(name: &[u8]) -> Option<(Directive, &'static str)> {
    DIRECTIVES.iter().find_map(|&(directive, names)| {
        names.iter().find(|known| name.eq_ignore_ascii_case(known.as_bytes())).map(|&known| (directive, known))
    })
}
