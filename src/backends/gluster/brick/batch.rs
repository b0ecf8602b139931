//! Many questions to a brick at once, so that one on another host costs a single round trip.

use std::io;
use std::time::Duration;

use uuid::Uuid;

use super::{Brick, Copy, DirectoryQuery, DirectoryReply, HandleInfo, ProbeReply};
use crate::mirror::{Dirent, Opening};

#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub questions: Vec<Question>,
    /// The [`Places`](super::Places) for every [`Question::LookIn`].
    pub places: Vec<(Uuid, Dirent)>,
}

/// Each stands for the method of [`Brick`] with that name.
#[derive(Clone, Debug)]
pub(crate) enum Question {
    Probe,
    LookIn(Uuid, DirectoryQuery),
    Trace(Uuid),
    Open(Opening),
}

pub(crate) enum Reply {
    Probe(ProbeReply),
    LookIn(DirectoryReply),
    Trace(Option<HandleInfo>),
    Open(Option<Box<Copy>>),
}

/// The replies to a batch that has been sent to another host.
pub(crate) trait Awaited: Send {
    /// One reply for each question, or `None` if they have not come within `patience`. An error
    /// means that the brick is of no more use: its link has broken, or it has been unmounted.
    fn wait(&mut self, patience: Duration) -> Option<io::Result<Vec<io::Result<Reply>>>>;
}

impl Batch {
    pub fn of(questions: impl IntoIterator<Item = Question>) -> Self {
        Batch { questions: questions.into_iter().collect(), places: Vec::new() }
    }

    /// Puts one of its questions to a brick.
    pub fn put(&self, question: &Question, brick: &(impl Brick + ?Sized)) -> io::Result<Reply> {
        crate::calls::progress();
        Ok(match question {
            Question::Probe => Reply::Probe(brick.probe()?),
            Question::LookIn(gfid, want) => {
                Reply::LookIn(brick.look_in(*gfid, &self.places, want)?)
            }
            Question::Trace(gfid) => Reply::Trace(brick.trace(*gfid)?),
            Question::Open(opening) => Reply::Open(brick.open(opening.node)?.map(Box::new)),
        })
    }
}
