//! Lua's `struct`. The input is a format, a zero byte and data. What is unpacked survives being packed.

use crate::Verdict;
use crate::server::judge;

const SCRIPT: &str = "
    local format, data = ARGV[1], ARGV[2]
    local has_size, size = pcall(struct.size, format)
    pcall(struct.pack, format, -1, data, 2^64, 0/0, data, data, -2^70)
    pcall(struct.unpack, format, data, (data:byte(-1) or 0) - 9)
    local values = {pcall(struct.unpack, format, data)}
    if not table.remove(values, 1) then return false end
    local len = table.remove(values) - 1
    assert(len <= #data and (not has_size or size == len), 'the size is wrong')
    -- That format uses up the value before it.
    if format:find('c0') then return true end

    local packed = struct.pack(format, unpack(values))
    assert(#packed == len, 'packing changes the size')
    local again = {struct.unpack(format, packed)}
    for index, value in ipairs(values) do
        local is_exact = type(value) == 'string' or math.abs(value) < 2^53
        assert(value == again[index] or not is_exact, 'packing changes a value')
    end
    return true";

pub fn seeds() -> Vec<Vec<u8>> {
    let data = Vec::from_iter((0..80).map(|number| [3, 0xff, b'a', 0, 0x80][number % 5]));
    let formats = ["bBhHlLT", ">i3I5 <i16I", "!4 b d x f !i2", "Bc0 s c4 c"];
    formats.map(|format| [format.as_bytes(), b"\0", &data].concat()).into()
}

pub fn check(input: &[u8]) -> Verdict {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    judge(SCRIPT, &[parts.next().unwrap_or_default(), parts.next().unwrap_or_default()])
}
