//! A start's batches and gaps in few bytes, from which they come back to the bit.
//!
//! A gap is how much less likely the scorer finds a token than its own first choice.
//!
//! docs/formats.md has the layout. Nothing is compressed: each value takes at least a bit, so the
//! work of unpacking grows only with the text's length.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use scrutineer_report::{Arrival, Batch, Measurements, RequestSample, Sequence};
use serde::{Deserialize, Serialize};

use super::{Fault, require};

/// The most memory that one start may unpack to. A scorer may hold the gaps of its whole round.
pub(super) const UNPACKED_LIMIT: usize = 1 << 30;

// What each item counts against that limit. These are fixed, so that all readers refuse alike.
pub(super) const TOKEN_BYTES: usize = 4;
pub(super) const ARRIVAL_BYTES: usize = 16;
pub(super) const GAP_BYTES: usize = 8;
/// A batch, a request or a list of gaps, with what the allocator adds to its lists.
pub(super) const LIST_BYTES: usize = 256;

const ENDS_EARLY: &str = "a start's measurements end early";
const TOO_LARGE: &str = "a start's measurements hold a number that is too large";

/// It stays in base64 until it is unpacked, so that a round in memory is no larger than its file.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Packed(String);

impl Packed {
    /// Only the batches and the gaps are kept.
    pub fn of(measured: &Measurements) -> Self {
        let mut packer = Packer::default();
        packer.count(measured.batches.len());
        for batch in &measured.batches {
            packer.batch(batch);
        }

        // A scorer has gaps for each start that it has verified, request by request.
        packer.count(measured.gaps.len());
        for requests in &measured.gaps {
            packer.count(requests.len());
            for gaps in requests {
                packer.gaps(gaps);
            }
        }
        Self(STANDARD.encode(packer.bytes))
    }

    pub fn unpack(&self) -> Result<Measurements, Fault> {
        self.unpack_within(UNPACKED_LIMIT)
    }

    fn unpack_within(&self, room: usize) -> Result<Measurements, Fault> {
        let bytes = STANDARD.decode(&self.0).map_err(|error| {
            Fault::wrong(format!("a start's measurements are not base64: {error}"))
        })?;
        let mut unpacker = Unpacker { rest: &bytes, room };

        let batches = unpacker.list(LIST_BYTES, Unpacker::batch)?;
        let gaps = unpacker.list(LIST_BYTES, Unpacker::gaps_of_a_start)?;
        require(
            unpacker.rest.is_empty(),
            "a start's measurements go on past their end",
        )?;
        Ok(Measurements {
            batches,
            gaps,
            ..Measurements::default()
        })
    }
}

#[derive(Default)]
struct Packer {
    bytes: Vec<u8>,
}

impl Packer {
    /// In unsigned LEB128.
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }

    fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    /// A bit for each item, which is set where the item has a value of its own to follow.
    fn marks<T>(&mut self, items: &[T], is_marked: impl Fn(&T) -> bool) {
        for eight in items.chunks(8) {
            let mut byte = 0;
            for (bit, item) in eight.iter().enumerate() {
                byte |= u8::from(is_marked(item)) << bit;
            }
            self.bytes.push(byte);
        }
    }

    fn batch(&mut self, batch: &Batch) {
        self.number(batch.micros);
        self.count(batch.requests.len());
        for request in &batch.requests {
            self.tokens(&request.sequence.prompt);
            self.tokens(&request.sequence.output);
            self.arrivals(&request.arrivals);
        }
    }

    fn tokens(&mut self, tokens: &[u32]) {
        self.count(tokens.len());
        for token in tokens {
            self.number(u64::from(*token));
        }
    }

    /// A wait is shorter to write than a time, and nearly every chunk has one token.
    fn arrivals(&mut self, arrivals: &[Arrival]) {
        self.count(arrivals.len());
        let mut before = 0;
        for arrival in arrivals {
            self.number(arrival.micros.wrapping_sub(before));
            before = arrival.micros;
        }

        self.marks(arrivals, |arrival| arrival.tokens != 1);
        for arrival in arrivals.iter().filter(|arrival| arrival.tokens != 1) {
            self.number(u64::from(arrival.tokens));
        }
    }

    /// Nearly every gap of a greedy workload is zero.
    fn gaps(&mut self, gaps: &[f64]) {
        self.count(gaps.len());
        self.marks(gaps, |gap| gap.to_bits() != 0);
        for gap in gaps.iter().filter(|gap| gap.to_bits() != 0) {
            self.bytes.extend_from_slice(&gap.to_le_bytes());
        }
    }
}

struct Unpacker<'a> {
    rest: &'a [u8],
    /// The bytes of memory that are left to fill.
    room: usize,
}

impl Unpacker<'_> {
    #[inline]
    fn number(&mut self) -> Result<u64, Fault> {
        // Nearly all numbers are short. Their lengths are too mixed to guess, so this takes them
        // with no branch on the length.
        if let Some(four) = self.rest.first_chunk::<4>() {
            let word = u32::from_le_bytes(*four);
            let last_bytes = !word & 0x0080_8080;
            if last_bytes != 0 {
                let bits = last_bytes.trailing_zeros() + 1;
                let own = word & ((1 << bits) - 1);
                self.rest = &self.rest[bits as usize / 8..];
                let number = (own & 0x7f) | ((own & 0x7f00) >> 1) | ((own & 0x7f_0000) >> 2);
                return Ok(u64::from(number));
            }
        }
        self.number_of_any_length()
    }

    fn number_of_any_length(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.array::<1>()?;
            let digit = u64::from(byte & 0x7f);
            require(digit <= u64::MAX >> shift, TOO_LARGE)?;
            number |= digit << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Fault::wrong(TOO_LARGE))
    }

    #[inline]
    fn small_number(&mut self) -> Result<u32, Fault> {
        u32::try_from(self.number()?).map_err(|_| Fault::wrong(TOO_LARGE))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let Some((array, rest)) = self.rest.split_first_chunk::<N>() else {
            return Err(Fault::wrong(ENDS_EARLY));
        };
        self.rest = rest;
        Ok(*array)
    }

    /// Reads a list's length and takes the room for its items, before any memory is spent on them.
    fn count(&mut self, bytes_each: usize) -> Result<usize, Fault> {
        let count = self.small_number()? as usize;
        let Some(room) = self.room.checked_sub(count.saturating_mul(bytes_each)) else {
            return Err(Fault::wrong(
                "a start's measurements unpack to more than the limit of 1 GiB",
            ));
        };
        require(count.div_ceil(8) <= self.rest.len(), ENDS_EARLY)?;
        self.room = room;
        Ok(count)
    }

    fn list<T>(
        &mut self,
        bytes_each: usize,
        mut item: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let count = self.count(bytes_each)?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads the marks of `items`, and has `read` fill in each item that is marked.
    fn fill_marked<T>(
        &mut self,
        items: &mut [T],
        read: impl Fn(&mut Self, &mut T) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some((marks, rest)) = self.rest.split_at_checked(items.len().div_ceil(8)) else {
            return Err(Fault::wrong(ENDS_EARLY));
        };
        self.rest = rest;

        for (byte, eight) in marks.iter().zip(items.chunks_mut(8)) {
            let mut unread = *byte;
            while unread != 0 {
                let Some(item) = eight.get_mut(unread.trailing_zeros() as usize) else {
                    return Err(Fault::wrong("a start's measurements mark a missing item"));
                };
                read(self, item)?;
                unread &= unread - 1;
            }
        }
        Ok(())
    }

    fn batch(&mut self) -> Result<Batch, Fault> {
        let micros = self.number()?;
        let requests = self.list(LIST_BYTES, Self::request)?;
        Ok(Batch { micros, requests })
    }

    fn request(&mut self) -> Result<RequestSample, Fault> {
        let prompt = self.list(TOKEN_BYTES, Self::small_number)?;
        let output = self.list(TOKEN_BYTES, Self::small_number)?;
        let arrivals = self.arrivals()?;
        Ok(RequestSample {
            sequence: Sequence { prompt, output },
            arrivals,
        })
    }

    fn arrivals(&mut self) -> Result<Vec<Arrival>, Fault> {
        let mut micros = 0_u64;
        let mut arrivals = self.list(ARRIVAL_BYTES, |unpacker| {
            micros = micros.wrapping_add(unpacker.number()?);
            Ok(Arrival { micros, tokens: 1 })
        })?;
        self.fill_marked(arrivals.as_mut_slice(), |unpacker, arrival| {
            arrival.tokens = unpacker.small_number()?;
            Ok(())
        })?;
        Ok(arrivals)
    }

    fn gaps_of_a_start(&mut self) -> Result<Vec<Vec<f64>>, Fault> {
        self.list(LIST_BYTES, Self::gaps_of_a_request)
    }

    fn gaps_of_a_request(&mut self) -> Result<Vec<f64>, Fault> {
        let mut gaps = vec![0.0_f64; self.count(GAP_BYTES)?];
        self.fill_marked(gaps.as_mut_slice(), |unpacker, gap| {
            *gap = f64::from_le_bytes(unpacker.array()?);
            Ok(())
        })?;
        Ok(gaps)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, RngCore, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn several<T>(
        rng: &mut ChaCha8Rng,
        most: usize,
        item: impl Fn(&mut ChaCha8Rng) -> T,
    ) -> Vec<T> {
        let count = rng.gen_range(0..=most);
        (0..count).map(|_| item(rng)).collect()
    }

    /// Every length is as likely as any other.
    fn any_number(rng: &mut ChaCha8Rng) -> u64 {
        let shift: u32 = rng.gen_range(0..64);
        rng.next_u64() >> shift
    }

    fn any_token(rng: &mut ChaCha8Rng) -> u32 {
        any_number(rng) as u32
    }

    fn any_arrival(rng: &mut ChaCha8Rng) -> Arrival {
        Arrival {
            micros: any_number(rng),
            tokens: if rng.gen_bool(0.7) { 1 } else { any_token(rng) },
        }
    }

    fn any_gap(rng: &mut ChaCha8Rng) -> f64 {
        let odd_ones = [0.0, 0.0, -0.0, f64::NAN, f64::INFINITY];
        let place: usize = rng.gen_range(0..8);
        let bits = rng.next_u64();
        odd_ones.get(place).copied().unwrap_or(f64::from_bits(bits))
    }

    fn any_batch(rng: &mut ChaCha8Rng) -> Batch {
        let requests = several(rng, 3, |rng| RequestSample {
            sequence: Sequence {
                prompt: several(rng, 20, any_token),
                output: several(rng, 20, any_token),
            },
            arrivals: several(rng, 20, any_arrival),
        });
        Batch {
            micros: any_number(rng),
            requests,
        }
    }

    fn any_measurements(rng: &mut ChaCha8Rng) -> Measurements {
        Measurements {
            batches: several(rng, 3, any_batch),
            gaps: several(rng, 3, |rng| {
                several(rng, 3, |rng| several(rng, 20, any_gap))
            }),
            ..Measurements::default()
        }
    }

    fn bits_of_gaps(measured: &Measurements) -> Vec<Vec<Vec<u64>>> {
        let mut starts = Vec::new();
        for requests in &measured.gaps {
            let bits = requests
                .iter()
                .map(|gaps| Vec::from_iter(gaps.iter().map(|gap| gap.to_bits())));
            starts.push(Vec::from_iter(bits));
        }
        starts
    }

    fn memory_of(measured: &Measurements) -> usize {
        let mut bytes = LIST_BYTES * (measured.batches.len() + measured.gaps.len());
        for request in measured.requests() {
            let tokens = request.sequence.prompt.len() + request.sequence.output.len();
            bytes += LIST_BYTES + TOKEN_BYTES * tokens + ARRIVAL_BYTES * request.arrivals.len();
        }
        for gaps in measured.gaps.iter().flatten() {
            bytes += LIST_BYTES + GAP_BYTES * gaps.len();
        }
        bytes
    }

    fn bytes_of(measured: &Measurements) -> Vec<u8> {
        STANDARD.decode(Packed::of(measured).0).unwrap()
    }

    fn unpack(bytes: &[u8]) -> Result<Measurements, Fault> {
        Packed(STANDARD.encode(bytes)).unpack()
    }

    #[test]
    fn any_measurements_come_back_to_the_bit() {
        for seed in 0..500 {
            let measured = any_measurements(&mut ChaCha8Rng::seed_from_u64(seed));
            let text = serde_json::to_string(&Packed::of(&measured)).unwrap();
            let packed: Packed = serde_json::from_str(&text).unwrap();
            let unpacked = packed.unpack().unwrap();
            assert_eq!(unpacked.batches, measured.batches, "{seed}");
            assert_eq!(bits_of_gaps(&unpacked), bits_of_gaps(&measured), "{seed}");
        }
    }

    #[test]
    fn the_layout_is_the_one_in_the_docs() {
        let request = RequestSample {
            sequence: Sequence {
                prompt: vec![5],
                output: vec![300, 6, 7],
            },
            arrivals: [(100, 1), (130, 2)]
                .map(|(micros, tokens)| Arrival { micros, tokens })
                .into(),
        };
        let measured = Measurements {
            batches: vec![Batch {
                micros: 131,
                requests: vec![request],
            }],
            gaps: vec![vec![vec![0.0, 0.0, 0.5]]],
            ..Measurements::default()
        };
        let expected = "01 8301 01 0105 03ac020607 02641e0202 01 01 0304000000000000e03f";
        assert_eq!(hex::encode(bytes_of(&measured)), expected.replace(' ', ""));
    }

    #[test]
    fn measurements_that_are_cut_short_or_go_on_are_refused() {
        for seed in 0..10 {
            let mut bytes = bytes_of(&any_measurements(&mut ChaCha8Rng::seed_from_u64(seed)));
            for length in 0..bytes.len() {
                assert!(unpack(&bytes[..length]).is_err(), "{seed} at {length}");
            }
            bytes.push(0);
            assert!(unpack(&bytes).is_err(), "{seed}");
        }
    }

    #[test]
    fn damaged_bytes_are_refused_or_take_memory_in_step_with_their_length() {
        for seed in 0..3000 {
            let rng = &mut ChaCha8Rng::seed_from_u64(seed);
            let mut bytes = bytes_of(&any_measurements(rng));
            for _ in 0..=seed % 4 {
                let place = rng.gen_range(0..bytes.len());
                bytes[place] = rng.next_u32() as u8;
            }
            match unpack(&bytes) {
                Ok(unpacked) => assert!(memory_of(&unpacked) <= LIST_BYTES * bytes.len(), "{seed}"),
                Err(fault) => assert_eq!(fault.code(), "wrong", "{seed}"),
            }
        }
    }

    #[test]
    fn measurements_unpack_in_just_their_own_room_and_no_less() {
        for seed in 0..200 {
            let measured = any_measurements(&mut ChaCha8Rng::seed_from_u64(seed));
            let packed = Packed::of(&measured);
            let room = memory_of(&measured);
            assert!(packed.unpack_within(room).is_ok(), "{seed}");
            if let Some(less) = room.checked_sub(1) {
                assert!(packed.unpack_within(less).is_err(), "{seed}");
            }
        }
    }

    #[test]
    fn a_huge_count_or_number_is_refused_as_it_is_read() {
        for (bytes, words) in [
            ("ffffffff0f", "limit of 1 GiB"),
            ("000101ffffffff0f", "limit of 1 GiB"),
            ("000101ffffff0f", "end early"),
            ("ffffffff1f", "too large"),
            ("01ffffffffffffffffff020000", "too large"),
            ("01ffffffffffffffffff81000000", "too large"),
            ("0001010102", "a missing item"),
        ] {
            let fault = unpack(&hex::decode(bytes).unwrap()).unwrap_err();
            assert!(fault.to_string().contains(words), "{bytes}: {fault}");
        }
        assert!(Packed("not base64".into()).unpack().is_err());
    }
}
