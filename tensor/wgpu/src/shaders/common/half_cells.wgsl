// Tiles of single halves, which is all that Metal loads matrices from.

alias Cell = f16;
const CELL = 1u;

fn put_quad(first: u32, quad: vec4h) {
    for (var part = 0u; part < 4u; part++) {
        tiles[first + part] = quad[part];
    }
}
