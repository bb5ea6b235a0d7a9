//! Teams: their names, and their maps from indices to members.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use derive_more::Display;

use crate::{Rank, Roster};

/// The most teams that one rank is in at once.
pub const MAX_TEAMS: usize = 16 << 10;
/// The most members of one team.
pub const MAX_MEMBERS: usize = Roster::MAX_RANKS;

/// The name of a team within its job. Each member derives it alone, so making a team takes no talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable, Display)]
#[display("{_0:x}")]
#[repr(transparent)]
pub struct TeamId(pub u64);

impl TeamId {
    /// The team of all ranks.
    pub const WORLD: Self = Self(0);

    /// A name that depends on this one and on `word`, by SplitMix64's output function.
    pub const fn derive(self, word: u64) -> Self {
        const fn mix(bits: u64) -> u64 {
            let bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
            bits ^ (bits >> 31)
        }
        Self(mix(mix(self.0) ^ word))
    }

    /// A name that depends on this one and on the members of `map`.
    pub fn derive_from_map(self, map: &TeamMap) -> Self {
        let words = map.runs.iter().flat_map(|&run| bytemuck::cast::<Run, [u64; 2]>(run));
        words.fold(self, Self::derive)
    }
}

/// A member of a team. A rank may be in a team once for each of its endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    /// The process.
    pub rank: Rank,
    /// The endpoint of that process.
    pub endpoint: u16,
}

impl From<Rank> for Member {
    fn from(rank: Rank) -> Self {
        Self { rank, endpoint: 0 }
    }
}

/// Members with one endpoint and evenly spaced ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    /// The first rank.
    pub start: Rank,
    /// From one rank to the next; 0 in a run of one.
    pub stride: i32,
    /// The number of members.
    pub len: u32,
    /// Their endpoint.
    pub endpoint: u32,
}

impl Run {
    fn rank(self, position: u32) -> i64 {
        i64::from(self.start.0) + i64::from(self.stride) * i64::from(position)
    }

    fn member(self, position: u32) -> Member {
        Member { rank: Rank(self.rank(position) as u32), endpoint: self.endpoint as u16 }
    }

    fn position(self, member: Member) -> Option<u32> {
        let distance = i64::from(member.rank.0) - i64::from(self.start.0);
        let position = u32::try_from(distance.checked_div(self.stride.into()).unwrap_or(0)).ok()?;
        (position < self.len && self.member(position) == member).then_some(position)
    }
}

/// The members of a team in order, compressed to runs. Equal lists give equal runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TeamMap {
    runs: Vec<Run>,
    /// The index that follows each run.
    ends: Vec<u32>,
}

impl TeamMap {
    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.ends.last().map_or(0, |&end| end as usize)
    }

    /// The runs.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The member at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Member> {
        let at = self.ends.partition_point(|&end| end as usize <= index);
        let run = self.runs.get(at)?;
        Some(run.member(index as u32 - (self.ends[at] - run.len)))
    }

    /// The index of `member`.
    pub fn index_of(&self, member: Member) -> Option<usize> {
        let mut runs = self.runs.iter().zip(&self.ends);
        runs.find_map(|(run, end)| Some((end - run.len + run.position(member)?) as usize))
    }

    /// The members in order.
    pub fn iter(&self) -> impl Iterator<Item = Member> + '_ {
        self.runs.iter().flat_map(|&run| (0..run.len).map(move |position| run.member(position)))
    }

    /// Appends a run from another process, unless it leaves a job of `ranks` or the limits.
    #[must_use]
    pub fn push_checked(&mut self, run: Run, ranks: usize) -> bool {
        let inside = |position| (0..ranks as i64).contains(&run.rank(position));
        let end = self.size() + run.len as usize;
        let valid = run.len > 0
            && end <= MAX_MEMBERS
            && (run.stride != 0 || run.len == 1)
            && inside(0)
            && inside(run.len - 1);
        if valid {
            self.runs.push(run);
            self.ends.push(end as u32);
        }
        valid
    }

    fn push(&mut self, Member { rank, endpoint }: Member) {
        let (end, endpoint) = (self.size() as u32 + 1, u32::from(endpoint));
        match self.runs.last_mut().filter(|run| run.endpoint == endpoint && run.start != rank) {
            Some(run) if run.len == 1 || run.rank(run.len) == i64::from(rank.0) => {
                if run.len == 1 {
                    run.stride = rank.0.wrapping_sub(run.start.0) as i32;
                }
                run.len += 1;
                self.ends.pop();
            }
            _ => self.runs.push(Run { start: rank, stride: 0, len: 1, endpoint }),
        }
        self.ends.push(end);
    }
}

impl FromIterator<Member> for TeamMap {
    fn from_iter<I: IntoIterator<Item = Member>>(members: I) -> Self {
        let mut map = Self::default();
        members.into_iter().for_each(|member| map.push(member));
        map
    }
}

/// Writes the ranks as `0-6/2, 9, 7.1`, where `/` gives a stride and `.` an endpoint.
impl fmt::Display for TeamMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, run) in self.runs.iter().enumerate() {
            write!(f, "{}{}", if at == 0 { "" } else { ", " }, run.start)?;
            if run.len > 1 {
                write!(f, "-{}", run.rank(run.len - 1))?;
            }
            if run.stride.unsigned_abs() > 1 {
                write!(f, "/{}", run.stride.unsigned_abs())?;
            }
            if run.endpoint != 0 {
                write!(f, ".{}", run.endpoint)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_strided_team_is_one_run() {
        let map: TeamMap = (0..1000).map(|index| Rank(5000 - 3 * index).into()).collect();
        assert_eq!(map.runs(), [Run { start: Rank(5000), stride: -3, len: 1000, endpoint: 0 }]);
        assert_eq!(map.to_string(), "5000-2003/3");
    }

    #[test]
    fn a_run_that_leaves_the_job_is_refused() {
        for (start, stride, len) in [(4, 0, 1), (0, 2, 3), (1, -1, 3), (0, 0, 2), (0, 1, 0)] {
            let run = Run { start: Rank(start), stride, len, endpoint: 0 };
            assert!(!TeamMap::default().push_checked(run, 4), "{run:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_map_behaves_as_its_list(list in prop::collection::vec((0..9u32, 0..2u16), 0..30)) {
            let member = |(rank, endpoint)| Member { rank: Rank(rank), endpoint };
            let list: Vec<Member> = list.into_iter().map(member).collect();
            let map: TeamMap = list.iter().copied().collect();
            prop_assert_eq!(&map.iter().collect::<Vec<_>>(), &list);
            for index in 0..=list.len() {
                prop_assert_eq!(map.get(index), list.get(index).copied());
            }
            for wanted in (0..10).flat_map(|rank| [(rank, 0), (rank, 1)]).map(member) {
                prop_assert_eq!(map.index_of(wanted), list.iter().position(|&it| it == wanted));
            }
            let mut received = TeamMap::default();
            prop_assert!(map.runs().iter().all(|&run| received.push_checked(run, 9)));
            prop_assert_eq!(received, map);
        }
    }
}
