"""The wasm preset, under the real Wasmer."""

import os

from harness import PEERS, call

# Opens the path that is its last argument, below each folder that it was given, and writes a line to it.
MODULE = """(module
  (import "wasi_snapshot_preview1" "args_get" (func $arguments (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\\08\\00\\00\\00\\0a\\00\\00\\00from wasm\\n")
  (func (export "_start") (local $folder i32) (local $path i32)
    (drop (call $sizes (i32.const 32) (i32.const 36)))
    (drop (call $arguments (i32.const 64) (i32.const 1024)))
    (local.set $path (i32.load (i32.add (i32.const 60) (i32.mul (i32.load (i32.const 32)) (i32.const 4)))))
    (local.set $folder (i32.const 8))
    (loop $next
      (if (i32.eqz (call $open (local.get $folder) (i32.const 1) (local.get $path)
            (i32.sub (i32.add (i32.const 1023) (i32.load (i32.const 36))) (local.get $path))
            (i32.const 0) (i64.const 66) (i64.const 0) (i32.const 0) (i32.const 40)))
        (then (call $exit (call $write (i32.load (i32.const 40)) (i32.const 0) (i32.const 1) (i32.const 44)))))
      (br_if $next (i32.ge_u (local.tee $folder (i32.sub (local.get $folder) (i32.const 1))) (i32.const 3))))
    (call $exit (i32.const 7))))"""


def test_a_wasi_module_reaches_the_workspace_and_nothing_else(cordon, work, folder):
    call("wat2wasm", "-", "-o", work / "write.wasm", input=MODULE)
    (folder / "other").mkdir()
    (folder / "other/f").touch()

    def write_to(path):
        flags = "--mount", f"{folder}/other:/other:rw"
        env = {"PATH": f"{os.environ['PATH']}:{PEERS}/bin"}
        return cordon("wasm", *flags, "--", "write.wasm", "--its-own-flag", path, cwd=work, env=env)

    for outside in ["/other/f", "../" * 9 + "other/f"]:
        assert write_to(outside).returncode == 7
    inside = write_to("a")
    assert inside.returncode == 0, inside.stderr
    cordon("apply", cwd=work, check=True)
    assert (work / "a").read_text() == "from wasm\n"


def test_without_a_runtime_it_says_which_to_install(cordon, work):
    result = cordon("wasm", "--", "a.wasm", cwd=work, env={"PATH": f"{os.environ['LAB']}/bin:/usr/bin"})
    assert (result.returncode, "wasmer.io" in result.stderr) == (125, True)
