// Tiles whose halves lie in fours, so that one store writes them.

alias Cell = vec4h;
const CELL = 4u;

fn put_quad(first: u32, quad: vec4h) {
    tiles[first / 4u] = quad;
}
