//! The session's own memory. It starts as NaN in every dtype.

/// `len` bytes, of which a sanitizer sees both ends, or of which one end touches a page that cannot be read.
pub struct Buffer {
    pub start: usize,
    _heap: Vec<u8>,
}

impl Buffer {
    pub fn on_heap(len: usize) -> Self {
        let mut heap = vec![0xff; len];
        Self { start: heap.as_mut_ptr().expose_provenance(), _heap: heap }
    }

    /// Uses this thread's fenced place `number`, if there is one. That catches the masked loads and the assembly that
    /// a sanitizer misses.
    #[cfg(unix)]
    pub fn fenced(len: usize, number: usize, at_end: bool) -> Self {
        const PLACES: usize = 64;
        const PLACE: usize = 2 << 20;
        /// A multiple of any page size.
        const FENCE: usize = 1 << 16;
        thread_local! {
            // SAFETY: maps new memory, and opens parts of that.
            static ARENA: usize = unsafe {
                let (bytes, flags) = (PLACES * (FENCE + PLACE) + FENCE, libc::MAP_PRIVATE | libc::MAP_ANON);
                let arena = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
                for place in (0..PLACES).map(|number| arena.wrapping_byte_add(number * (FENCE + PLACE) + FENCE)) {
                    assert_eq!(libc::mprotect(place, PLACE, libc::PROT_READ | libc::PROT_WRITE), 0);
                }
                arena.expose_provenance()
            };
        }
        if number >= PLACES || len > PLACE {
            return Self::on_heap(len);
        }
        let start = ARENA.with(|arena| arena + number * (FENCE + PLACE) + FENCE) + if at_end { PLACE - len } else { 0 };
        // SAFETY: the bytes lie in the place.
        unsafe { std::ptr::with_exposed_provenance_mut::<u8>(start).write_bytes(0xff, len) };
        Self { start, _heap: Vec::new() }
    }

    #[cfg(not(unix))]
    pub fn fenced(len: usize, _number: usize, _at_end: bool) -> Self {
        Self::on_heap(len)
    }
}
