//! Giving files the names that they lack. What has such a name now keeps it until it is replaced.

use hashbrown::HashSet;
use uuid::Uuid;

use crate::mirror::model::{Dirent, Held};
use crate::mirror::round::work::OrderedMap;

/// A file that has a copy, and is to get more names.
pub struct Unnamed {
    pub gfid: Uuid,
    /// Those names, and what the destination had at each.
    pub lacking: Vec<(Dirent, Option<Held>)>,
    /// Whether its copy may be too new to survive a power cut.
    pub is_unflushed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct NameFacts {
    /// Its names in the mirror that are to go anyway, and so can be renamed.
    pub leaving: Vec<Dirent>,
    /// Its other names in the mirror.
    pub staying: Vec<Dirent>,
    /// Those of them that another file is to get.
    pub contested: Vec<Dirent>,
    /// The names that it is to get, and whether each is taken.
    pub lacking: Vec<(Dirent, bool)>,
    pub is_unflushed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameStep {
    pub gfid: Uuid,
    pub from: Dirent,
    pub to: Dirent,
    /// Otherwise it is a link.
    pub is_rename: bool,
    /// The name whose task fails with it.
    pub serves: Dirent,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct NamePlan {
    /// First: links into holding, for living files that are about to lose every name.
    pub rescues: Vec<NameStep>,
    /// Then a flush, or a power cut could leave an empty file where the old version was.
    pub must_flush: bool,
    /// Then these. Each file's steps are in order, and need nothing of another file's.
    pub files: Vec<Vec<NameStep>>,
}

/// `holding_name` gives a new name in the holding area each time.
pub fn plan(
    files: &OrderedMap<Uuid, NameFacts>,
    mut holding_name: impl FnMut() -> Dirent,
) -> NamePlan {
    let mut plan = NamePlan::default();
    for (&gfid, file) in files {
        let step = |from: &Dirent, to: &Dirent, is_rename, serves: &Dirent| NameStep {
            gfid,
            from: from.clone(),
            to: to.clone(),
            is_rename,
            serves: serves.clone(),
        };
        let mut spares = file.leaving.clone();
        let contested: HashSet<&Dirent> = file.contested.iter().collect();
        let safe = file.staying.iter().find(|name| !contested.contains(name));
        if let (None, true, Some(last)) = (safe, spares.is_empty(), file.contested.first()) {
            spares.push(holding_name());
            plan.rescues.push(step(last, &spares[0], false, last));
        }
        let Some(anchor) = safe.or(spares.first()) else { continue };

        // A rename replaces in one step, so the names that are taken get the spares. The links come
        // before the renames, since they may be made from a spare.
        let mut lacking: Vec<_> = file.lacking.iter().collect();
        lacking.sort_by_key(|(_, is_taken)| *is_taken);
        let (linked, renamed) = lacking.split_at(lacking.len().saturating_sub(spares.len()));
        let mut steps = Vec::new();
        for (to, is_taken) in linked {
            if *is_taken {
                let between = holding_name();
                steps.extend([step(anchor, &between, false, to), step(&between, to, true, to)]);
            } else {
                steps.push(step(anchor, to, false, to));
            }
        }
        steps.extend(renamed.iter().zip(&spares).map(|((to, _), from)| step(from, to, true, to)));
        plan.must_flush |= file.is_unflushed && lacking.iter().any(|(_, is_taken)| *is_taken);
        plan.files.extend((!steps.is_empty()).then_some(steps));
    }
    plan
}
