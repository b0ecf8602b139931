//! The bricks of the model volume: their logs, their outages, and changes to their number.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::journal::{Live, Position, Tail};
use fastrand::Rng;

use super::copies::{Migration, Snapshot};
use super::volume::Volume;
use crate::simulation::common::{FakeBrick, append};

pub struct Brick {
    pub log: FakeBrick,
    /// No other brick has it, not even one that has left.
    pub serial: usize,
    pub set: usize,
    pub is_logging: bool,
    /// Only a replica is ever down, and only one of its set.
    pub is_down: bool,
    /// Whether its host is out of reach too. Otherwise its disk and its log can still be read.
    pub is_cut_off: bool,
    /// What it had when it began to miss changes, until it is healed.
    pub stale: Option<Snapshot>,
    /// Whether it is late with every batch.
    pub is_slow: bool,
    /// How often its file system has been mounted again.
    pub remounts: u128,
    pub clock_lead_seconds: u64,
    /// How long its reply to a probe is on the way.
    pub probe_delay_seconds: u64,
    /// The inodes whose content, or metadata, has been logged in this interval.
    logged: BTreeSet<(u128, bool)>,
    last_logged: Option<(u128, bool)>,
}

impl Brick {
    pub fn new(serial: usize, set: usize, clock: u64) -> Self {
        Brick {
            log: FakeBrick::new(clock),
            serial,
            set,
            is_logging: true,
            is_down: false,
            is_cut_off: false,
            stale: None,
            is_slow: false,
            remounts: 0,
            clock_lead_seconds: 0,
            probe_delay_seconds: 0,
            logged: BTreeSet::new(),
            last_logged: None,
        }
    }

    /// What the other replicas call it, and the name of its host.
    pub fn id(&self) -> String {
        format!("host{}", self.serial)
    }

    /// Not a path on this host, or each status would spend its time on measuring the backlog.
    pub fn name(&self) -> PathBuf {
        format!("{}:/", self.id()).into()
    }

    pub fn tail(&self, position: Option<Position>) -> Box<dyn Live> {
        let mut tail = Tail::of_brick(self.log.path(), 0, position.clone().unwrap_or_default());
        if position.is_none() {
            tail.skip_history().unwrap();
        }
        Box::new(tail.reread_after_rollover())
    }

    pub fn switch_off(&mut self, epoch: u64) {
        self.log.list(epoch, self.log.close(epoch));
        self.is_logging = false;
    }

    /// `once` tells a record that is written only once in an interval.
    pub fn write(&mut self, record: &[u8], once: Option<(u128, bool)>) {
        if self.is_logging && once.is_none_or(|once| self.logged.insert(once)) {
            append(&self.log.file("CHANGELOG"), record);
            self.last_logged = once;
        }
    }
}

impl Volume {
    /// With those that have left.
    pub fn all_bricks(&self) -> impl Iterator<Item = &Brick> {
        self.bricks.iter().chain(self.departed.iter().map(|it| &it.0))
    }

    pub fn some_set(&self, rng: &mut Rng) -> usize {
        self.bricks[rng.usize(..self.bricks.len())].set
    }

    pub fn add_set(&mut self) -> usize {
        let set = self.all_bricks().count();
        self.bricks.extend((0..self.replicas).map(|at| Brick::new(set + at, set, self.clock)));
        self.revision += 1;
        self.story.push(format!("set {set} is added"));
        set
    }

    /// With force, its files go with it, and no record says so.
    pub fn remove_set(&mut self, set: usize, is_forced: bool, rng: &mut Rng) {
        if self.bricks.len() == self.replicas {
            return;
        }
        let leaving = self.bricks.extract_if(.., |brick| brick.set == set);
        self.departed.extend(leaving.map(|brick| (brick, !is_forced)));
        self.revision += if is_forced { 1 } else { 2 };
        self.story.push(format!("set {set} is removed (forced: {is_forced})"));
        self.migrations.retain(|id, migration| {
            let (Migration::Copying { to: other }
            | Migration::Switched { from: other }
            | Migration::LeftLink { from: other }) = *migration;
            other != set && self.homes[id] != set
        });
        let homes = self.homes.clone().into_iter();
        for (id, _) in homes.filter(|&(_, home)| home == set) {
            self.homes.insert(id, self.some_set(rng));
            let names = self.tree.names_of(id).filter(|_| is_forced).cloned();
            names.collect::<Vec<_>>().iter().for_each(|name| self.tree.remove(name).unwrap());
        }
    }

    /// A replica goes down, or is replaced by a brick with an empty disk and log.
    pub fn lose_replica(&mut self, is_replaced: bool, rng: &mut Rng) {
        let number = rng.usize(..self.bricks.len());
        let set = self.bricks[number].set;
        if self.replicas == 1 || self.bricks.iter().any(|it| it.set == set && it.is_down) {
            return;
        }
        self.story.push(format!("brick {number} is lost (replaced: {is_replaced})"));
        self.fall_behind(number);
        if is_replaced {
            let mut new = Brick::new(self.all_bricks().count(), set, self.clock);
            new.stale = Some(Snapshot::empty());
            let old = std::mem::replace(&mut self.bricks[number], new);
            self.departed.push((old, false));
            self.revision += 1;
        } else {
            self.bricks[number].is_down = true;
            self.bricks[number].is_cut_off = rng.u8(..3) == 0;
        }
    }

    /// Ends a brick's interval. If `may_lose`, sometimes in one of the ways that lose records.
    pub fn roll(&mut self, number: usize, may_lose: bool, rng: &mut Rng) {
        self.clock += 1;
        let (brick, epoch) = (&mut self.bricks[number], self.clock);
        let event = if may_lose { rng.u8(..40) } else { u8::MAX };
        if brick.is_down && event < 30 {
            return;
        }
        self.story.push(format!("{epoch}: brick {number} rolls over ({event})"));
        brick.logged.clear();
        let was_down = std::mem::take(&mut brick.is_down);
        brick.is_cut_off = false;
        if brick.stale.take_if(|_| rng.bool()).is_some() {
            self.story.push(format!("brick {number} is healed"));
        }
        match event {
            _ if !brick.is_logging => {
                brick.log.switch_on(epoch);
                brick.is_logging = true;
            }
            _ if was_down || event == 1 => brick.log.restart(epoch),
            0 => brick.switch_off(epoch),
            2 => {
                brick.log.roll(epoch);
                std::fs::remove_file(brick.log.rolled(epoch)).ok();
            }
            // A second rollover in the same second overwrites the first one's file.
            3 => {
                brick.log.roll(epoch);
                let record = format!("M{}\x0038\0", uuid::Uuid::from_u128(1));
                append(&brick.log.file("CHANGELOG"), record.as_bytes());
                brick.log.roll(epoch);
            }
            _ => {
                brick.log.roll(epoch);
                // An inode that was logged at the very end can stay silent through the next interval.
                brick.logged.extend(brick.last_logged.filter(|_| rng.bool()));
            }
        }
        brick.last_logged = None;
    }
}
