//! Reads any bytes as a sequence of calls, makes them, and panics unless the library does what a plain model says.
//!
//! A call that the model accepts must succeed with the model's result and change nothing else. One that it refuses
//! must fail with a message and change nothing at all. The only calls left out are those that no library could check
//! (a well-formed descriptor of memory that is not there) and those that would take too long.

mod buffer;
mod choices;
mod descriptor;
mod dlpack;
pub mod layouts;
mod lifecycle;
mod numbers;
mod operands;
mod operations;
mod products;
mod reference;
mod scopes;
mod tally;
mod verify;
mod weights;
mod world;

pub use tally::Tally;

use autocast::ffi::*;
use choices::Choices;
use world::World;

const MAX_STEPS: usize = 24;

struct Session<'a> {
    choose: Choices<'a>,
    world: World,
    scopes: scopes::Scopes,
    files: Vec<weights::File>,
    exports: Vec<dlpack::Export>,
    /// The dtype of most new tensors, so that most calls get past the dtype rules.
    usual: ac_dtype,
    tally: &'a mut Tally,
}

pub fn run(bytes: &[u8], tally: &mut Tally) {
    let mut choose = Choices::new(bytes);
    let usual = choose.among(&[AC_F32, AC_BF16, AC_F16]);
    let (world, scopes) = Default::default();
    let mut session = Session { choose, world, scopes, files: Vec::new(), exports: Vec::new(), usual, tally };
    assert_eq!((ac_set_num_threads(3), ac_set_reproducible(0)), (AC_OK, AC_OK));
    if let Some(dtype) = session.choose.among(&[None, None, Some(AC_BF16), Some(AC_BF16), Some(AC_F16)]) {
        session.enter_scope(dtype);
    }
    for _ in 0..MAX_STEPS {
        if session.choose.is_exhausted() {
            break;
        }
        session.step();
        session.scopes.assert_current();
    }
    session.release_exports();
    session.close_files();
    session.scopes.exit_all();
    session.world.free_all();
}

impl Session<'_> {
    fn step(&mut self) {
        match self.choose.below(32) {
            0..3 => self.pointwise(),
            3..5 => self.unary(),
            5 => self.prelu_backward(),
            6..9 => self.matmul(),
            9..12 => self.linear(),
            12..16 => self.conv2d(),
            16 => self.max_pool2d(),
            17 => self.batch_norm(),
            18 => self.layer_norm(),
            19 => self.softmax(),
            20 => self.mean(),
            21 if self.choose.one_in(3) => self.embedding(),
            21 => self.cat(),
            22..24 => self.edit_view(),
            24..26 => self.manage_tensor(),
            26..29 => self.change_scope(),
            29 => self.change_setting(),
            30 => self.use_weights(),
            _ => self.use_dlpack(),
        }
    }
}
