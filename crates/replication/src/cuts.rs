//! Where the cuts of the journal end in the stream. A client knows its write by the former, and a replica by the latter.

/// Old cuts are thinned out. That only ever makes a write seem to end later, and replicas have long passed those.
#[derive(Default)]
pub(crate) struct Cuts(Vec<End>);

struct End {
    cut: u64,
    offset: u64,
}

const MAX_ENDS: usize = 4096;

impl Cuts {
    pub(crate) fn note(&mut self, cut: u64, offset: u64) {
        self.0.pop_if(|last| last.offset == offset);
        if self.0.len() == MAX_ENDS {
            let mut indices = 0..;
            self.0.retain(|_| indices.next().is_some_and(|index| index >= MAX_ENDS / 2 || index % 2 == 0));
        }
        self.0.push(End { cut, offset });
    }

    /// An offset up to which the stream has all of a cut, if it has that yet.
    pub(crate) fn end_of(&self, cut: u64) -> Option<u64> {
        self.0.get(self.0.partition_point(|end| end.cut < cut)).map(|end| end.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_never_seems_to_end_early_and_a_recent_one_is_exact() {
        let (mut cuts, last) = (Cuts::default(), 10 * MAX_ENDS as u64);
        let offset_of = |cut| 100 * (cut / 2);
        (1..=last).for_each(|cut| cuts.note(cut, offset_of(cut)));
        assert!(cuts.0.len() <= MAX_ENDS);
        assert!((0..=last).all(|cut| cuts.end_of(cut).unwrap() >= offset_of(cut)));
        assert!((last - MAX_ENDS as u64 / 2..=last).all(|cut| cuts.end_of(cut) == Some(offset_of(cut))));
        assert_eq!(cuts.end_of(last + 1), None);
    }
}
