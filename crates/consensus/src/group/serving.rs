//! The other nodes' calls to this one.

use std::io;

use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, AppendError};
use tokio::io::{AsyncReadExt, BufReader};

use super::Group;
use crate::codec::malformed;
use crate::folder::{Image, VERSION};
use crate::messages::{Request, Response, frame, receive, send};
use crate::{LogId, Meta, Snapshot, Stream, Vote};

impl Group {
    /// Answers a connection that has logged in, until it ends or is refused.
    pub async fn serve(&self, stream: impl Stream) -> io::Result<()> {
        let (mut link, mut is_member) = (BufReader::new(stream), false);
        loop {
            let request = receive(&mut link).await?;
            let outcome = self.answer(request, &mut link, &mut is_member).await;
            let response = outcome.unwrap_or_else(|error| Response::Refused(error.to_string()));
            send(&mut link, &frame(&response)).await?;
            if let Response::Refused(cause) = response {
                return Err(io::Error::other(cause));
            }
        }
    }

    async fn answer(&self, request: Request, link: &mut impl Stream, is_member: &mut bool) -> io::Result<Response> {
        Ok(match request {
            Request::Probe => Response::Profile(self.profile().await?),
            Request::Init(addresses) => self.form(&addresses, false).await.and(Ok(Response::Done))?,
            Request::Hello(version, group, target) => {
                if version != VERSION {
                    return Err(io::Error::other(format!(
                        "it speaks version {VERSION} of the protocol, not {version}"
                    )));
                } else if target != self.machine.folder.identity().0 {
                    return Err(io::Error::other(
                        "another node, or one with a new folder, is there: RAFT ADD admits it",
                    ));
                }
                self.with_machine(move |machine| machine.folder.join(group)).await?;
                *is_member = true;
                Response::Done
            }
            _ if !*is_member => return Err(malformed()),
            Request::Append(request) => self.append(request).await?,
            Request::Vote(request) => Response::Ballot(self.raft.vote(request).await.map_err(io::Error::other)?),
            Request::PreVote(request) => Response::Ballot(self.raft.pre_vote(request).await.map_err(io::Error::other)?),
            Request::Transfer(request) => {
                self.raft.handle_transfer_leader(request).await.map_err(io::Error::other)?.map_err(io::Error::other)?;
                Response::Done
            }
            Request::Snapshot(vote, meta, len) => Response::Vote(self.take_snapshot(link, vote, meta, len).await?),
        })
    }

    async fn append(&self, request: AppendEntriesRequest<crate::Types>) -> io::Result<Response> {
        let indexes = request.entries.iter().map(|entry| entry.log_id.index);
        let mut ids = request.entries.iter().map(|entry| entry.log_id).chain(request.prev_log_id);
        if !request.vote.committed
            || !ids.all(|id| is_credible(id, &request.vote))
            || !indexes.zip(request.prev_log_id.next_index()..).all(|(index, next)| index == next)
        {
            return Err(malformed());
        }
        Ok(match self.raft.append_entries(request).await.map_err(io::Error::other)? {
            Ok(last) => Response::Appended(last),
            Err(AppendError::Conflict { log_id, .. }) => Response::Conflict(log_id),
            Err(AppendError::HigherVote(vote)) => Response::Vote(vote),
        })
    }

    async fn take_snapshot(&self, link: &mut impl Stream, vote: Vote, meta: Meta, len: u64) -> io::Result<Vote> {
        // Of two committed entries, the later has the later term. openraft asserts that.
        let (last, own) = (meta.last_log_id, self.metrics().local_committed);
        let is_ordered = last <= own || last.map(|id| id.index) > own.map(|id| id.index);
        if !vote.committed || !last.is_some_and(|id| is_credible(id, &vote)) || !is_ordered {
            return Err(malformed());
        }
        let (file, draft) = self.with_machine(|machine| machine.folder.draft()).await?.into_parts();
        let (mut source, mut file) =
            (BufReader::with_capacity(1 << 20, link.take(len)), tokio::fs::File::from_std(file));
        tokio::io::copy_buf(&mut source, &mut file).await?;
        file.sync_data().await?;
        let draft = self.with_machine(|machine| machine.host.check(&draft).and(Ok(draft))).await?;
        let snapshot = Snapshot { meta, snapshot: Image::Draft(draft) };
        Ok(self.raft.install_full_snapshot(vote, snapshot).await.map_err(io::Error::other)?.vote)
    }
}

fn is_credible(id: LogId, sender: &Vote) -> bool {
    id.leader_id.term <= sender.leader_id.term && id.index < 1 << 62
}
