"""This module turns a kernel into PTX, the assembly language of NVIDIA's GPUs.

Numba compiles the kernel as for any core. Kernels call no library, so LLVM can then translate that code for a GPU.
All that is added here is an entry point, and the functions that `kernels.team` and `math` call.
"""

import re
from typing import Any, NamedTuple

from llvmlite import binding, ir

from logsum.run import vector_math as vm
from logsum.run.compile import routine
from logsum.run.records import by_address

WARP, BLOCK = 32, 512  # threads. A block of so many fits on a multiprocessor with 128 registers each
RESULT_BYTES = 16  # for what the kernel returns in each thread
_TRIPLE, _TARGET = "nvptx64-nvidia-cuda", "sm_75"  # the driver compiles this for any later GPU
_SHARED = 3  # LLVM's number for a block's shared memory
_PRODUCTS = re.compile("pu(ll|sh)_grid")
_TEAM_FUNCTIONS = ("warp", "warps", "thread", "sync", "shuffle", "add")
# A block's first thread counts it in, and waits for the other blocks. After minutes it stops the kernel instead.
_BARRIER = """{
.reg .pred other, waiting, tired; .reg .u64 seen, spins;
barrier.sync 0;
setp.ne.u64 other, $2, 0; @other bra DONE;
fence.acq_rel.gpu; red.relaxed.gpu.add.u64 [$0], 1; mov.u64 spins, 0;
WAIT: add.u64 spins, spins, 1; setp.gt.u64 tired, spins, 1000000000; @tired trap;
ld.relaxed.gpu.u64 seen, [$0]; setp.lt.u64 waiting, seen, $1; @waiting bra WAIT;
fence.acq_rel.gpu;
DONE: barrier.sync 0;
}"""


@by_address
class Call(NamedTuple):
    arguments: tuple[Any, ...]


def for_team(kernel: Any, call: Any) -> Any:
    """Compile a function that calls the kernel with the arguments at an address. `call` is the type of that."""
    for name in _TEAM_FUNCTIONS:  # Numba links the code for this machine too, though it is not to run here
        if not binding.address_of_symbol(f"logsum_team_{name}"):
            binding.add_symbol(f"logsum_team_{name}", 1)
    inner = routine(kernel.py_func)
    outer = routine(lambda call: inner(*call.arguments))
    outer.compile((call,))
    return outer.overloads[call,]


def ptx_of(kernel: Any, call: Any) -> str:
    """Return the PTX of `entry(call, results, counter)`. `counter` is a zero on which the blocks meet."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    compiled, machine = (
        for_team(kernel, call),
        binding.Target.from_triple(_TRIPLE).create_target_machine(_TARGET, "+ptx63"),
    )
    text = re.sub(r"@(?:llvm\.)?(exp|log1p|log)(?:\.f64)?\(", r"@logsum_scalar_\1(", compiled.library.get_llvm_str())
    text = re.sub(r"(?m)^target (triple|datalayout) .*", "", text)
    module = binding.parse_assembly(str(_support(compiled.fndesc.mangled_name, str(machine.target_data))))
    module.link_in(binding.parse_assembly(f'target datalayout = "{machine.target_data}"\n{text}'))
    for own in (*module.functions, *module.global_variables):
        if not own.is_declaration and own.name != "entry":
            own.linkage = "internal"
    for own in module.functions:  # a product then has all the registers for itself
        if _PRODUCTS.search(own.name):
            own.add_function_attribute("noinline")
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return re.sub(r"(\.entry entry\([^)]*\))", rf"\1\n.maxntid {BLOCK}, 1, 1", machine.emit_assembly(module))


def _support(kernel_name: str, layout: str) -> Any:
    module, pointer, void = ir.Module(), ir.IntType(8).as_pointer(), ir.VoidType()
    module.triple, module.data_layout = _TRIPLE, layout

    def define(name: str, result: Any, *kinds: Any) -> Any:
        return ir.IRBuilder(ir.Function(module, ir.FunctionType(result, kinds), name).append_basic_block())

    def register(builder: Any, name: str) -> Any:
        read = module.declare_intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}.x", (), ir.FunctionType(vm.INT32, ()))
        return builder.zext(builder.call(read, ()), vm.INT64)

    def thread(builder: Any) -> Any:
        return builder.add(builder.mul(register(builder, "ctaid"), vm.INT64(BLOCK)), register(builder, "tid"))

    counter, arrivals = (ir.GlobalVariable(module, vm.INT64, name, _SHARED) for name in ("counter", "arrivals"))
    counter.initializer = arrivals.initializer = vm.INT64(ir.Undefined)

    def by_first_thread(builder: Any) -> Any:
        return builder.if_then(builder.icmp_unsigned("==", register(builder, "tid"), vm.INT64(0)))

    b = define("entry", void, pointer, pointer, vm.INT64)
    b.function.calling_convention, (call, results, meeting) = "ptx_kernel", b.function.args
    with by_first_thread(b):
        b.store(meeting, counter)
        b.store(vm.INT64(0), arrivals)
    kernel = ir.Function(module, ir.FunctionType(vm.INT32, [pointer] * 3), kernel_name)
    b.call(
        kernel,
        [b.gep(results, [b.mul(thread(b), vm.INT64(RESULT_BYTES))]), b.bitcast(b.alloca(pointer), pointer), call],
    )
    b.ret_void()

    b = define("logsum_team_warp", vm.INT64)
    b.ret(b.udiv(thread(b), vm.INT64(WARP)))
    b = define("logsum_team_warps", vm.INT64)
    b.ret(b.mul(register(b, "nctaid"), vm.INT64(BLOCK // WARP)))
    b = define("logsum_team_thread", vm.INT64)
    b.ret(b.urem(register(b, "tid"), vm.INT64(WARP)))

    b = define("logsum_team_sync", void)
    b.function.attributes.add("noinline")
    b.function.attributes.add("convergent")
    with by_first_thread(b):
        b.store(b.add(b.load(arrivals), register(b, "nctaid")), arrivals)
    operands = [b.load(counter), b.load(arrivals), register(b, "tid")]
    b.asm(ir.FunctionType(void, [vm.INT64] * 3), _BARRIER.replace("\n", " "), "l,l,l,~{memory}", operands, True)
    b.ret_void()

    b = define("logsum_team_add", void, vm.INT64, vm.DOUBLE)  # LLVM's own atomic sum would be a loop
    b.asm(b.function.ftype, "red.global.add.f64 [$0], $1;", "l,d,~{memory}", b.function.args, True)
    b.ret_void()

    b = define("logsum_team_shuffle", vm.DOUBLE, vm.DOUBLE, vm.INT32)
    b.function.attributes.add("convergent")
    shuffle = module.declare_intrinsic("llvm.nvvm.shfl.sync.bfly.i32", (), ir.FunctionType(vm.INT32, [vm.INT32] * 4))
    halves = b.bitcast(b.function.args[0], ir.VectorType(vm.INT32, 2))
    for half in map(vm.INT32, range(2)):
        swapped = b.call(
            shuffle, [vm.INT32(-1), b.extract_element(halves, half), b.function.args[1], vm.INT32(WARP - 1)]
        )
        halves = b.insert_element(halves, swapped, half)
    b.ret(b.bitcast(halves, vm.DOUBLE))

    for name, function in {"exp": vm.any_exp, "log": vm.log, "log1p": vm.log1p}.items():
        b = define(f"logsum_scalar_{name}", vm.DOUBLE, vm.DOUBLE)
        b.ret(b.extract_element(function(b, vm.spread(b, b.function.args[0], 1)), vm.INT32(0)))
    return module
