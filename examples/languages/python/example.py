"""A linear layer and a PReLU on NumPy's arrays in bf16: on this thread, on a worker thread and from async code."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import autocast as ac

NAMES = {ac.F32: "f32", ac.BF16: "bf16", ac.F16: "f16"}

# These share the arrays' memory, and keep the arrays alive.
x = ac.from_dlpack(np.array([[1, 2], [-3, -4]], dtype=np.float32))
weight = ac.from_dlpack(np.array([[1, 1], [0, 2.001]], dtype=np.float32)).freeze()
slope = ac.from_dlpack(np.array([0.25, 0.5], dtype=np.float32)).freeze()


def forward() -> str:
    y = ac.prelu(ac.linear(x, weight), slope)
    # NumPy has no bf16. PyTorch would take y as it is.
    values = np.from_dlpack(ac.cast(y, ac.F32))
    return f"depth {ac.scope_depth()}, {NAMES[y.dtype]}: " + " ".join(f"{value:.4g}" for value in values.flat)


def forward_in(saved: ac.SavedScope) -> str:
    with ac.scope(saved):
        return forward()


async def serve(saved: ac.SavedScope) -> str:
    # Tasks share a thread, so no scope stays open across an await: it is entered where the work runs.
    return await asyncio.to_thread(forward_in, saved)


def main() -> None:
    with ac.scope(ac.BF16), ThreadPoolExecutor() as pool:
        saved = ac.save_scope()
        print("this thread:", forward())
        print("another thread:", pool.submit(forward).result())
        print("another thread, in the saved scope:", pool.submit(forward_in, saved).result())
    print("a task, in the saved scope:", asyncio.run(serve(saved)))

    try:
        ac.prelu(ac.cast(x, ac.BF16), slope)
    except ac.Error as error:
        print(f"mixed dtypes outside a scope: status {error.status} from {str(error).split(':')[0]}")


if __name__ == "__main__":
    main()
