//! GlusterFS's numbers for file operations.

use std::fmt;

/// A file operation. Numbers that have no name are kept as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Fop(pub u32);

macro_rules! fops {
    ($($number:literal $name:ident)*) => {
        impl Fop {
            $(
                #[doc = concat!("`", stringify!($name), "`, number ", stringify!($number), ".")]
                pub const $name: Fop = Fop($number);
            )*

            /// The name that GlusterFS prints, if the number has one.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }

            /// The operation with this upper-case name.
            pub fn from_name(name: &str) -> Option<Fop> {
                match name {
                    $(stringify!($name) => Some(Fop::$name),)*
                    _ => None,
                }
            }
        }
    };
}

fops! {
    0 NULL 1 STAT 2 READLINK 3 MKNOD 4 MKDIR 5 UNLINK 6 RMDIR 7 SYMLINK 8 RENAME 9 LINK
    10 TRUNCATE 11 OPEN 12 READ 13 WRITE 14 STATFS 15 FLUSH 16 FSYNC 17 SETXATTR 18 GETXATTR
    19 REMOVEXATTR 20 OPENDIR 21 FSYNCDIR 22 ACCESS 23 CREATE 24 FTRUNCATE 25 FSTAT 26 LK 27 LOOKUP
    28 READDIR 29 INODELK 30 FINODELK 31 ENTRYLK 32 FENTRYLK 33 XATTROP 34 FXATTROP 35 FGETXATTR
    36 FSETXATTR 37 RCHECKSUM 38 SETATTR 39 FSETATTR 40 READDIRP 41 FORGET 42 RELEASE 43 RELEASEDIR
    44 GETSPEC 45 FREMOVEXATTR 46 FALLOCATE 47 DISCARD 48 ZEROFILL 49 IPC 50 SEEK 51 LEASE
    52 COMPOUND 53 GETACTIVELK 54 SETACTIVELK 55 PUT 56 ICREATE 57 NAMELINK 58 COPY_FILE_RANGE
}

impl fmt::Display for Fop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.pad(name),
            None => self.0.fmt(f),
        }
    }
}
