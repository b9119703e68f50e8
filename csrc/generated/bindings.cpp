// generated/traversal.h for acfast/compiler/cpu.py, which answers for the addresses and indices that it
// passes.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "cpu/buffer.h"
#include "generated/traversal.h"
#include "host.h"

PYBIND11_MAKE_OPAQUE(acfast::generated::Plan)

namespace acfast::generated {

void bind(py::module_& module) {
  py::class_<Layout>(module, "Layout")
      .def(py::init<Index, Index, Index, Index, Index, Index, Index, bool, Index>());
  py::class_<Access>(module, "Access").def(py::init<bool, int, int, int, int, bool, bool>());
  py::class_<Ring>(module, "Ring").def(py::init<int, int>());
  py::class_<Reduction>(module, "Reduction").def(py::init([](int kind, int slot) {
    return Reduction{Reduction::Kind(kind), slot};
  }));
  py::class_<Pass>(module, "Pass")
      .def(py::init([](std::uintptr_t kernel, int halo, std::vector<Access> accesses) {
        return Pass{reinterpret_cast<Pass::Kernel>(kernel), halo, accesses};
      }));
  py::class_<Sweep>(module, "Sweep")
      .def(py::init([](std::uintptr_t prepare, std::vector<int> slots, int uniforms, std::vector<Pass> passes,
                       std::vector<Ring> rings, std::vector<Reduction> reductions, int reach, bool waits,
                       double cost) {
        return Sweep{reinterpret_cast<Sweep::Prepare>(prepare),
                     slots,
                     uniforms,
                     passes,
                     rings,
                     reductions,
                     reach,
                     waits,
                     cost};
      }));
  py::class_<Plan>(module, "Plan")
      .def(py::init<>())
      .def("append", [](Plan& plan, const Sweep* sweep, std::vector<int> arrays,
                        std::vector<double> constants) { plan.push_back({sweep, arrays, constants}); });

  module.def("prefer_huge_pages", [](std::uintptr_t address, Index bytes) {
    cpu::prefer_huge_pages(reinterpret_cast<std::byte*>(address), bytes);
  });
  module.def("fill_ghosts",
             [](const Layout& layout, std::uintptr_t address, Index arrays, Index stride, Index slices) {
               for (Index a = 0; a < arrays; ++a)
                 for (Index s = 0; s < slices; ++s)
                   fill_ghosts(layout, reinterpret_cast<std::byte*>(address) +
                                           (a * stride + s * layout.slice_stride) * layout.element_bytes);
             });
  module.def(
      "run",
      [](const Layout& layout, std::vector<const Plan*> plans, py::array_t<Index, py::array::c_style> arrays,
         py::array_t<double, py::array::c_style> numbers, int threads) {
        if (numbers.ndim() != 2 || numbers.shape(0) != Index(plans.size()))
          throw std::invalid_argument("numbers must have a row for each plan");
        TorchHost host(py::none(), Index(plans.size()));
        const Launch launch{{}, Index(plans.size()), threads, host};
        const Field<double> rows{numbers.mutable_data(), numbers.shape(1)};
        try {
          const py::gil_scoped_release no_gil;
          run(launch, layout, plans, reinterpret_cast<const Array*>(arrays.data()), rows);
        } catch (const Interrupted&) {
          throw py::error_already_set();
        }
      },
      py::arg(), py::arg(), py::arg(), py::arg().noconvert(), py::arg());
}

}  // namespace acfast::generated

PYBIND11_MODULE(kernels, module) { acfast::generated::bind(module); }
