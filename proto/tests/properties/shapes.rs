use arrayvec::ArrayVec;
use proptest::collection::vec;
use proptest::prelude::*;
use weft_proto::kernels::shape::{self, Dim, Piece, Shape};

#[derive(Clone, Debug)]
pub enum Sample {
    Strided(usize, Vec<Dim>),
    Pieces(Vec<Piece>),
}

impl Sample {
    /// Shapes in units of `unit` bytes, which may run backwards, overlap or be empty.
    pub fn any(unit: usize) -> impl Strategy<Value = Self> {
        let dim = (0..5usize, -12..24isize)
            .prop_map(move |(count, stride)| Dim { count, stride: stride * unit as isize });
        let piece = (-50..50isize, 0..9usize)
            .prop_map(move |(at, len)| Piece { offset: at * unit as isize, len: len * unit });
        prop_oneof![
            (0..10usize, vec(dim, 0..4))
                .prop_map(move |(block, dims)| Self::Strided(block * unit, dims)),
            vec(piece, 0..12).prop_map(Self::Pieces),
        ]
    }

    pub fn shape(&self) -> Shape<'_> {
        match self {
            Self::Strided(block, dims) => Shape::Strided { block: *block, dims },
            Self::Pieces(pieces) => Shape::Pieces(pieces),
        }
    }

    /// The offset of each byte, by the plainest loops.
    pub fn offsets(&self) -> Vec<isize> {
        match self {
            Self::Pieces(pieces) => pieces
                .iter()
                .flat_map(|piece| piece.offset..piece.offset + piece.len as isize)
                .collect(),
            Self::Strided(block, dims) => {
                dims.iter().fold((0..*block as isize).collect(), |inner, dim| {
                    let shifted = |step| inner.iter().map(move |offset| offset + step * dim.stride);
                    (0..dim.count as isize).flat_map(shifted).collect()
                })
            }
        }
    }
}

/// Every sample of unit 1 fits this far on either side of its base.
const MARGIN: usize = 300;

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_measure_is_exact(sample in Sample::any(1)) {
        let (offsets, measure) = (sample.offsets(), sample.shape().measure().unwrap());
        prop_assert_eq!(measure.len, offsets.len());
        let reach = offsets.iter().min().zip(offsets.iter().max());
        prop_assert_eq!(measure.reach, reach.map_or(0..0, |(&low, &high)| low..high + 1));
    }

    #[test]
    fn a_huge_shape_is_refused_or_measured_exactly(block: usize, count: usize, stride: isize, shift in 0..64u32) {
        let (block, dim) = (block >> shift | 1, Dim { count: count >> (63 - shift) | 1, stride: stride >> shift });
        if let Some(measure) = (Shape::Strided { block, dims: &[dim] }).measure() {
            let span = dim.stride as i128 * (dim.count as i128 - 1);
            prop_assert_eq!(measure.len as u128, block as u128 * dim.count as u128);
            prop_assert_eq!(measure.reach.start as i128, span.min(0));
            prop_assert_eq!(measure.reach.end as i128, span.max(0) + block as i128);
        }
    }

    #[test]
    fn a_copy_in_two_parts_matches_plain_loops(from in Sample::any(1), to in Sample::any(1), cut: usize) {
        let source: Vec<u8> = (0..2 * MARGIN).map(|index| (index % 251) as u8 + 1).collect();
        let (mut expected, mut target) = (vec![0; 2 * MARGIN], vec![0; 2 * MARGIN]);
        let pairs: Vec<_> = from.offsets().into_iter().zip(to.offsets()).collect();
        for &(read, written) in &pairs {
            let place = |offset| MARGIN.checked_add_signed(offset).unwrap();
 expected[place(written)] = source[place(read)];
        }
        let mut storage = ArrayVec::new();
        let (from, to) = (from.shape().simplify(&mut storage).unwrap(), to.shape());
        let cut = cut % (pairs.len() + 1);
        for (skip, len) in [(0, cut), (cut, pairs.len() - cut)] {
            let (read, written) = (source.as_ptr().wrapping_add(MARGIN), target.as_mut_ptr().wrapping_add(MARGIN));
            // SAFETY: both shapes are long enough, and lie within the margins.
            unsafe { shape::copy(read, &mut from.walk(skip), written, &mut to.walk(skip), len) };
        }
        prop_assert_eq!(target, expected);
    }
}
