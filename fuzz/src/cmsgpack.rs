//! Lua's `cmsgpack`. Values come the same one at a time as all at once, and survive being packed.

use crate::Verdict;
use crate::server::{call, judge};

const SCRIPT: &str = "
    local function list(...) return {n = select('#', ...), ...} end
    -- A table that is a key cannot be looked up in a copy, and one past the depth is packed as nil.
    local function is_plain(value, depth)
        if type(value) ~= 'table' then return true end
        for key, item in pairs(value) do
            if type(key) == 'table' or not is_plain(item, depth + 1) then return false end
        end
        return depth < 16
    end
    local function same(a, b)
        if type(a) ~= 'table' or type(b) ~= 'table' then return a == b or a ~= a and b ~= b end
        for key, item in pairs(a) do if not same(item, b[key]) then return false end end
        for key in pairs(b) do if a[key] == nil then return false end end
        return true
    end

    local input, offset = ARGV[1], 0
    pcall(cmsgpack.unpack_limit, input, input:byte(-1), input:byte(-2))
    local all = list(pcall(cmsgpack.unpack, input))
    if not all[1] then return false end
    for index = 2, all.n do
        local value
        offset, value = cmsgpack.unpack_one(input, offset)
        assert((offset == -1) == (index == all.n), 'the offset is wrong')
        local packed = cmsgpack.pack(value)
        if is_plain(value, 0) then
            assert(same(value, all[index]), 'unpack_one differs from unpack')
            assert(same(value, cmsgpack.unpack(packed)), 'packing changes a value')
        end
    end
    return true";

pub fn seeds() -> Vec<Vec<u8>> {
    let values = [
        "nil, true, false, 0, -1, 200, -200, 70000, -70000, 2^40, -2^40, 0.5, 0.1, 1/0",
        "'', 'text', ('x'):rep(40), ('x'):rep(300)",
        "{}, {1, {2, {3}}}, {a = 1, [2] = {b = false}, [0.5] = 'c'}",
        "{('x'):rep(20):byte(1, -1)}, {[0] = 0, ('x'):rep(20):byte(1, -1)}",
    ];
    values.map(|values| call(["EVAL", &format!("return cmsgpack.pack({values})"), "0"]).bytes().to_vec()).into()
}

pub fn check(input: &[u8]) -> Verdict {
    judge(SCRIPT, &[input])
}
