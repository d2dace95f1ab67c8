//! `CONFIG SET`.

use crate::parameter::{Parameter, Trait, find, notices};
use crate::table::Config;

/// Splitting a list takes many times its size in memory, and a client can send hundreds of megabytes.
const MAX_LIST_BYTES: usize = 64 * 1024;

/// Why `CONFIG SET` changed nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetError {
    name: Vec<u8>,
    /// Absent when no parameter has the name.
    reason: Option<String>,
}

impl SetError {
    /// For a valid value that the server then fails to apply, such as a port that is taken.
    pub fn failed(name: impl AsRef<[u8]>, reason: impl Into<String>) -> Self {
        Self { name: name.as_ref().to_vec(), reason: Some(reason.into()) }
    }

    /// The reply's text after `ERR `. It repeats the client's bytes, line breaks included.
    pub fn message(&self) -> Vec<u8> {
        match &self.reason {
            None => [b"Unknown option or number of arguments for CONFIG SET - '", &self.name[..], b"'"].concat(),
            Some(reason) => {
                [b"CONFIG SET failed (possibly related to argument '", &self.name[..], b"') - ", reason.as_bytes()]
                    .concat()
            }
        }
    }
}

impl Config {
    /// This configuration with every pair of name and value applied, and lines for the log about what changed.
    ///
    /// The caller acts on the difference. As in Redis, `port`, `bind` and `dir` are among what may change.
    pub fn with_changes(
        &self,
        pairs: &[(&[u8], &[u8])],
        may_change_protected: bool,
    ) -> Result<(Config, Vec<String>), SetError> {
        let mut named: Vec<(&Parameter, &str)> = Vec::new();
        for &(typed, _) in pairs {
            let (parameter, name) = find(typed).ok_or_else(|| SetError { name: typed.to_vec(), reason: None })?;
            if parameter.is(Trait::Immutable) {
                return Err(SetError::failed(typed, "can't set immutable config"));
            }
            if parameter.is(Trait::Protected) && !may_change_protected {
                return Err(SetError::failed(typed, "can't set protected config"));
            }
            if named.iter().any(|&(_, earlier)| earlier == name) {
                return Err(SetError::failed(typed, "duplicate parameter"));
            }
            named.push((parameter, name));
        }

        let mut config = self.clone();
        for (&(parameter, name), &(_, value)) in named.iter().zip(pairs) {
            if parameter.is_list && value.len() > MAX_LIST_BYTES {
                return Err(SetError::failed(name, "argument is too long"));
            }
            parameter.assign(&mut config, value).map_err(|reason| SetError::failed(name, reason))?;
            if let Some(reason) = parameter.refusal(&config) {
                return Err(SetError::failed(name, reason));
            }
        }
        let changed = named.iter().filter(|(parameter, _)| parameter.differs(self, &config));
        let notices = notices(changed.map(|&(_, name)| name));
        Ok((config, notices))
    }
}
