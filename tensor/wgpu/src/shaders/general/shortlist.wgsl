// A workgroup lists the highest elements of a row, as `Shortlist` lays them out. The floor is the `LEAST`th highest
// of the threads' peaks, so at least so many elements reach it, and usually few more.

var<workgroup> peaks: array<u32, THREADS>;
var<workgroup> lowest: atomic<u32>;
var<workgroup> listed: atomic<u32>;
var<workgroup> largest: atomic<u32>;

fn run(at: vec3u, thread: u32) {
    if thread == 0u {
        atomicStore(&lowest, 0u);
        atomicStore(&listed, 0u);
        atomicStore(&largest, 0u);
    }
    var peak = 0u;
    var magnitude = 0u;
    for (var column = thread; column < WIDTH; column += THREADS) {
        let value = x(at.x * WIDTH + column);
        peak = max(peak, rank(value));
        magnitude = max(magnitude, magnitude_bits(value));
    }
    peaks[thread] = peak;
    workgroupBarrier();
    var reaching = 0u;
    for (var other = 0u; other < THREADS; other++) {
        reaching += u32(peaks[other] >= peak);
    }
    atomicMax(&lowest, select(0u, peak, reaching >= LEAST));
    atomicMax(&largest, magnitude);
    workgroupBarrier();

    let list = at.x * (2u + 2u * MOST);
    let floor_rank = atomicLoad(&lowest);
    for (var column = thread; column < WIDTH && peak >= floor_rank; column += THREADS) {
        let value = x(at.x * WIDTH + column);
        if rank(value) >= floor_rank {
            let place = atomicAdd(&listed, 1u);
            if place < MOST {
                lists[list + 2u + 2u * place] = column;
                lists[list + 3u + 2u * place] = bitcast<u32>(value);
            }
        }
    }
    workgroupBarrier();
    if thread == 0u {
        lists[list] = u32(atomicLoad(&largest) >= 0x7f800000u);
        lists[list + 1u] = atomicLoad(&listed);
    }
}
