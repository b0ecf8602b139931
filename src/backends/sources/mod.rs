//! What can be mirrored: a volume, whose bricks are on this host or on others.

pub(crate) mod volume;
