//! Decisions, taken from a string of bytes. A zero byte always picks something plain and valid.

const EXTREMES: [i64; 12] =
    [-1, -2, 9, 65, 1 << 16, (1 << 31) - 1, 1 << 31, 1 << 32, 1 << 40, 1 << 61, i64::MAX, i64::MIN];

/// The sizes that networks have, and that fill a kernel's vectors and tiles.
const ROUND: [i64; 12] = [1, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512];

pub struct Choices<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// Half of all sessions keep to what a network does, and so to the fast paths: valid, dense and aligned tensors.
    is_plain: bool,
}

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut bytes = bytes.iter();
        Self { is_plain: bytes.next().is_none_or(|first| first % 2 == 0), bytes }
    }

    pub fn is_exhausted(&self) -> bool {
        self.bytes.len() == 0
    }

    fn byte(&mut self) -> usize {
        self.bytes.next().map_or(0, |&byte| byte.into())
    }

    /// For a `limit` from 1 to 2^16.
    pub fn below(&mut self, limit: usize) -> usize {
        (if limit > 256 { self.byte() << 8 | self.byte() } else { self.byte() }) % limit
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    /// As [`Choices::one_in`], but never in a plain session.
    pub fn oddly(&mut self, times: usize) -> bool {
        !self.is_plain && self.one_in(times)
    }

    pub fn among<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    pub fn extreme(&mut self) -> i64 {
        self.among(&EXTREMES).wrapping_sub(self.among(&[0, 0, 1]))
    }

    /// Mostly from `low` to `high`.
    pub fn near(&mut self, low: i64, high: i64) -> i64 {
        if self.oddly(32) { self.extreme() } else { low + self.below((high - low + 1) as usize) as i64 }
    }

    /// As [`Choices::near`].
    pub fn near32(&mut self, low: i32, high: i32) -> i32 {
        self.near(low.into(), high.into()).clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }

    /// Mostly a dimension of a tensor of this rank, counted from either end.
    pub fn dim(&mut self, rank: usize) -> i32 {
        let count = rank.max(1) as i32;
        self.near32(-count, count - 1)
    }

    /// A size that is seldom much above `room`.
    pub fn size(&mut self, room: i64) -> i64 {
        if self.oddly(16) {
            return if self.one_in(3) { self.extreme().saturating_abs() } else { 0 };
        }
        let most = match self.below(64) {
            0..20 => 5,
            20..38 => 40,
            38..46 => 200,
            46..49 => 2500,
            _ => return self.among(&ROUND[..ROUND.partition_point(|&size| size <= room).max(1)]),
        };
        1 + self.below(room.clamp(1, most) as usize) as i64
    }

    /// Sizes with seldom more than `room` elements in all. Any of them may be the long one.
    pub fn shape(&mut self, rank: usize, mut room: i64) -> Vec<i64> {
        let mut shape = vec![1; rank];
        for dim in self.shuffled(rank) {
            shape[dim] = self.size(room);
            room /= shape[dim].max(1);
        }
        shape
    }

    /// A shape that broadcasts to `shape`.
    pub fn narrower(&mut self, shape: &[i64]) -> Vec<i64> {
        let skipped = if self.one_in(3) { self.below(shape.len() + 1) } else { 0 };
        shape[skipped..].iter().map(|&size| if self.one_in(4) { 1 } else { size }).collect()
    }

    /// The dimensions, from the innermost: often row-major or channels-last.
    pub fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..rank).rev().collect();
        if self.oddly(3) || (rank == 2 && self.one_in(5)) {
            return self.shuffled(rank);
        } else if rank >= 3 && self.one_in(if rank == 4 { 2 } else { 4 }) {
            order[..3].rotate_right(1);
        }
        order
    }

    pub fn shuffled(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..rank).rev().collect();
        (1..rank).for_each(|dim| order.swap(dim, dim - self.below(dim + 1)));
        order
    }
}
