//! Packs the elements that a mask selects, a vector at a time, where the processor can.

/// Does a first part of the work on elements of `size` bytes. Returns how many it has read, and how many written.
pub(super) fn begin(mask: &[bool], size: usize, from: &[u8], to: &mut [u8]) -> [usize; 2] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the processor has those.
        unsafe {
            match size {
                4 => return with_avx2::<4>(mask, from, to),
                8 => return with_avx2::<8>(mask, from, to),
                _ => {}
            }
        }
    }
    let _ = (mask, size, from, to);
    [0, 0]
}

/// Each store writes a whole vector, whose end the next one overwrites. So it stops while there is room for a whole block.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,popcnt")]
fn with_avx2<const SIZE: usize>(mask: &[bool], from: &[u8], to: &mut [u8]) -> [usize; 2] {
    use std::arch::x86_64::*;

    static SINGLES: [[u32; 8]; 256] = orders(1);
    static DOUBLES: [[u32; 8]; 16] = orders(2);
    let (orders, lanes) = (if SIZE == 4 { &SINGLES[..] } else { &DOUBLES[..] }, 32 / SIZE);
    let (mut read, mut written) = (0, 0);
    for (truths, block) in bytemuck::cast_slice::<_, u8>(mask)
        .as_chunks::<32>()
        .0
        .iter()
        .zip(from.chunks_exact(32 * SIZE))
    {
        let Some(room) = to.get_mut(written * SIZE..(written + 32) * SIZE) else { break };
        let (bits, mut filled) =
            (_mm256_movemask_epi8(_mm256_slli_epi16::<7>(bytemuck::cast(*truths))) as u32, 0);
        if bits != 0 {
            for (at, &vector) in block.as_chunks::<32>().0.iter().enumerate() {
                let chosen = (bits >> (at * lanes)) as usize & ((1 << lanes) - 1);
                let packed = _mm256_permutevar8x32_epi32(
                    bytemuck::cast(vector),
                    bytemuck::cast(orders[chosen]),
                );
                // SAFETY: no more elements have been written than read, so the vector ends within the room of the block.
                unsafe { _mm256_storeu_si256(room.as_mut_ptr().add(filled * SIZE).cast(), packed) };
                filled += chosen.count_ones() as usize;
            }
        }
        (read, written) = (read + 32, written + filled);
    }
    [read, written]
}

/// For each mask of elements that take `width` lanes: the lanes of those that it selects, in order.
#[cfg(target_arch = "x86_64")]
const fn orders<const MASKS: usize>(width: usize) -> [[u32; 8]; MASKS] {
    let (mut table, mut mask) = ([[0; 8]; MASKS], 0);
    while mask < MASKS {
        let (mut lane, mut filled) = (0, 0);
        while lane < 8 {
            table[mask][filled] = lane as u32;
            filled += mask >> (lane / width) & 1;
            lane += 1;
        }
        mask += 1;
    }
    table
}
