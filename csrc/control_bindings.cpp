// core/step_control.h for a batch. It runs on the host for every device, and so is a module of its own.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <vector>

#include "core/step_control.h"

namespace acfast {
namespace {

namespace py = pybind11;

// What the last review decided.
struct Plan {
  double method;  // members with the same number step together
  double burst;   // the attempts between two reviews
};

struct Member {
  Clock clock;
  StepSize size;
  Tolerance tolerance;
  Limits limits;
  Plan plan;
  double allowed;  // the error in the mean square that its last step could have had
};

using Indices = py::array_t<std::int64_t, py::array::c_style>;
using Numbers = py::array_t<double, py::array::c_style>;

// What `groups` asks for instead of a method. A member that has yet to find a step only gets new limits.
constexpr int needs_review = -2, needs_limits = -1;

// The rows of the array in which a step is described, with a column for each member of a cohort.
struct Row {
  enum { time, length, radius, allowed, taken, count };
};

class Controller {
 public:
  // Members that share their time all take the step of the worst.
  Controller(std::size_t members, bool share_time, std::size_t fields)
      : members_(members), scales_(members * fields), fields_(fields), share_time_(share_time) {}

  // No step crosses the `horizon`, which is a time since `start`.
  double start = 0, span = 0, horizon = INFINITY;
  double age = 0;  // that of the derivatives at `start`
  bool tangents = false;
  std::int64_t worst = 0;

  Member* data() { return members_.data(); }
  std::size_t size() const { return members_.size(); }

  // From now on, the absolute tolerance of those members counts in the size of each field, which is at least
  // that.
  void set_sizes(const Indices& cohort, const Numbers& sizes) {
    if (sizes.size() != py::ssize_t(cohort.size() * fields_))
      throw std::invalid_argument("sizes must have a row for each member, and a column for each field");
    for (py::ssize_t i = 0; i < sizes.size(); ++i)
      scales_.at(cohort.data()[i / fields_] * fields_ + i % fields_).note(sizes.data()[i]);
  }

  // A member that is due is reviewed before its next step only if the interval `reviews`. So members whose
  // frames are close together are reviewed at the same frames, although none knows of the others.
  void begin(bool reviews) {
    for (Member& m : members_) {
      const bool is_due = m.clock.attempts >= (reviews ? 1 : 2) * m.plan.burst;
      m.clock.elapsed = 0, m.clock.budget = is_due ? -INFINITY : m.plan.burst;
    }
  }

  // The members that have something to do, by what that is. Reviews come first.
  std::vector<std::pair<int, Indices>> groups() const {
    std::map<int, std::vector<std::int64_t>> tasks;
    for (std::size_t i = 0; i < size(); ++i) {
      const Member& m = members_[i];
      if (m.clock.elapsed >= span) continue;
      if (!is_free(m))
        tasks[m.clock.attempts >= m.plan.burst && m.size.ideal > 0 ? needs_review : needs_limits].push_back(
            i);
      else if (permitted(m) > 0)
        tasks[int(m.plan.method)].push_back(i);
    }
    std::vector<std::pair<int, Indices>> result;
    for (const auto& [task, members] : tasks)
      if (task < 0 || tasks.begin()->first >= 0)
        result.emplace_back(task, Indices(members.size(), members.data()));
    return result;
  }

  // Describes the next step of a cohort, and counts the members that take part. The others rest.
  int propose(const Indices& cohort, Numbers& description) {
    auto step = rows_of(cohort, description);
    int moving = 0;
    for (py::ssize_t k = 0; k < cohort.size(); ++k) {
      const Member& m = members_.at(cohort.data()[k]);
      step(Row::time, k) = start + m.clock.elapsed, step(Row::radius, k) = m.limits.radius,
                      step(Row::allowed, k) = m.allowed;
      moving += (step(Row::length, k) = is_free(m) ? permitted(m) : 0) > 0;
    }
    return moving;
  }

  // Judges that step, fills in the length that each member has `taken`, and counts those that have moved.
  int judge(const Indices& cohort, Numbers& description, const Numbers& measures, int order,
            bool differences) {
    auto step = rows_of(cohort, description);
    if (measures.size() * sizeof(double) != cohort.size() * fields_ * sizeof(Measures))
      throw std::invalid_argument("measures must have a row for each member and field");
    const auto* const rows = reinterpret_cast<const Measures*>(measures.data());
    const auto error_of = [&](py::ssize_t k) {
      const Member& m = members_.at(cohort.data()[k]);
      const bool is_brief = m.limits.is_brief(step(Row::length, k), span);
      double error = 0;
      for (std::size_t f = 0; f < fields_; ++f) {
        const Scale& scale = scales_[cohort.data()[k] * fields_ + f];
        const Measures row = scale.with_its_way(rows[k * fields_ + f]);
        const double own = m.tolerance.in(scale).error_of(differences ? with_quadrature_error(row) : row);
        if (!(scale.unit == 0 && is_brief && own < INFINITY)) error = std::max(error, own);
      }
      return error;
    };
    worst = 0;
    for (py::ssize_t k = 1; share_time_ && k < cohort.size(); ++k)
      if (error_of(k) > error_of(worst)) worst = k;

    int moved = 0;
    for (py::ssize_t k = 0; k < cohort.size(); ++k) {
      Member& m = members_.at(cohort.data()[k]);
      const double h = step(Row::length, k);
      const bool accepted =
          h > 0 && m.size.judge(h, error_of(share_time_ ? worst : k), order, m.limits.resolution);
      if (h > 0) m.clock.tick(h, accepted, span);
      if (accepted) m.allowed = note(cohort.data()[k], rows + k * fields_);
      step(Row::taken, k) = accepted ? h : 0, moved += accepted;
    }
    return moved;
  }

  // The time since `start` that every member has reached.
  double reached() const {
    double least = span;
    for (const Member& m : members_) least = std::min(least, m.clock.elapsed);
    return least;
  }

 private:
  // Notes the sizes of a member's fields after a step, and gives the least error that one was allowed, in its
  // unit.
  double note(std::size_t member, const Measures* rows) {
    double allowed = INFINITY;
    for (std::size_t f = 0; f < fields_; ++f) {
      Scale& scale = scales_[member * fields_ + f];
      if (scale.follows) scale.note(rows[f]);
      if (scale.unit > 0)
        allowed =
            std::min(allowed, members_[member].tolerance.in(scale).in_the_mean(scale.with_its_way(rows[f])) /
                                  scale.unit);
    }
    return allowed;
  }

  // Whether a member may go on without a review. None pays just before the end of the interval, but two
  // failures in a row suggest that the stiffness has changed.
  bool is_free(const Member& m) const {
    const bool is_nearly_there = m.clock.budget > -8 && span - m.clock.elapsed < 8 * next_step(m);
    return (m.clock.budget > 0 || is_nearly_there) && m.size.failures < 2;
  }

  double next_step(const Member& m) const {
    const double longest = std::min(m.size.h, m.limits.longest(age + m.clock.elapsed, tangents));
    return even_step(span - m.clock.elapsed, longest);
  }

  double permitted(const Member& m) const {
    const double h = next_step(m);
    return m.clock.elapsed + h <= horizon ? h : 0;
  }

  static py::detail::unchecked_mutable_reference<double, 2> rows_of(const Indices& cohort,
                                                                    Numbers& description) {
    auto step = description.mutable_unchecked<2>();
    if (step.shape(0) != Row::count || step.shape(1) != cohort.size())
      throw std::invalid_argument("a step is described by five rows, with a column for each member");
    return step;
  }

  std::vector<Member> members_;
  std::vector<Scale> scales_;
  std::size_t fields_;
  bool share_time_;
};

}  // namespace
}  // namespace acfast

PYBIND11_MODULE(kernels, module) {
  using namespace acfast;
  PYBIND11_NUMPY_DTYPE(Clock, elapsed, budget, attempts, spent, steps);
  PYBIND11_NUMPY_DTYPE(StepSize, h, ideal, failures, has_jumped);
  PYBIND11_NUMPY_DTYPE(Tolerance, variation, range, drift, absolute);
  PYBIND11_NUMPY_DTYPE(Limits, stable, radius, moment, growth, resolution);
  PYBIND11_NUMPY_DTYPE(Plan, method, burst);
  PYBIND11_NUMPY_DTYPE(Member, clock, size, tolerance, limits, plan, allowed);
  module.attr("NEEDS_REVIEW") = needs_review;
  module.attr("NEEDS_LIMITS") = needs_limits;
  module.def("even_step", even_step);
  py::class_<Controller>(module, "Controller")
      .def(py::init<std::size_t, bool, std::size_t>(), py::arg("members"), py::arg("share_time"),
           py::arg("fields") = 1)
      .def_property_readonly("members",
                             [](const py::object& self) {
                               Controller& controller = self.cast<Controller&>();
                               return py::array_t<Member>(controller.size(), controller.data(), self);
                             })
      .def_readwrite("start", &Controller::start)
      .def_readwrite("span", &Controller::span)
      .def_readwrite("horizon", &Controller::horizon)
      .def_readwrite("age", &Controller::age)
      .def_readwrite("tangents", &Controller::tangents)
      .def_readonly("worst", &Controller::worst)
      .def("set_sizes", &Controller::set_sizes)
      .def("begin", &Controller::begin)
      .def("groups", &Controller::groups)
      .def("propose", &Controller::propose, py::arg(), py::arg().noconvert())
      .def("judge", &Controller::judge, py::arg(), py::arg().noconvert(), py::arg(), py::arg(), py::arg())
      .def("reached", &Controller::reached);
}
