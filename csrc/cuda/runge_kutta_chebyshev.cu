// Runge-Kutta-Chebyshev steps, with one launch for each stencil. A member sits out the stages that it lacks.
#include <map>
#include <vector>

#include "cuda/steps.h"

namespace acfast {

using namespace cuda;

namespace {

template <class T>
struct Problem {
  const ChebyshevStep* steps;
  Stack<T> vector;
  ChebyshevVectors at;
  Parameter mobility, kappa;
  AnyPotential<T> F;
};

// A stage of Allen-Cahn is one stencil, and one of Cahn-Hilliard is the other two.
enum class Stencil { local_stage, p_change, conserved_stage };

template <class T, Stencil Kind>
struct RunStage {
  Problem<T> p;
  Grid grid;
  int j;

  template <int D>
  __device__ auto member(Index m) const {
    const bool takes_part = j <= p.steps[m].stages;
    const ChebyshevStage stage = takes_part ? p.steps[m].stage(j, p.at) : ChebyshevStage{};
    return [this, m, takes_part, newer = stage.newer, older = stage.older, out = stage.out,
            formula = StageAtPoint<T, D>(grid, stage, p.mobility[m], p.kappa[m])](const Site& site,
                                                                                  const auto& star) {
      if (!takes_part) return;
      using V = decltype(star.centre);
      const auto place = [&](int vector) { return p.vector(vector, m) + site.offset; };
      const V u = V::load(place(p.at.state));
      const auto put = [&](V rate_change) {
        formula
            .result(rate_change, V::load(place(newer)), V::load(place(older)), V::load(place(p.at.rate())), u)
            .store(place(out));
      };
      const auto p_change = [&](const auto F) { return formula.p_change(F, star, u); };
      if (Kind == Stencil::local_stage) put(formula.rate_change(p.F.visit(p_change)));
      if (Kind == Stencil::p_change) p.F.visit(p_change).store(place(p.at.p_change()));
      if (Kind == Stencil::conserved_stage) put(formula.rate_change(star));
    };
  }
};

// p of the new state, or for Allen-Cahn the new rate -M p.
template <class T>
struct NewChemicalPotential {
  Problem<T> p;
  Grid grid;
  bool conserved;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, factor = T(conserved ? 1 : -p.mobility[m]), diffusion = Diffusion<T, D>(grid, p.kappa[m]),
            out = p.vector(conserved ? p.at.new_p() : p.at.new_rate(), m)](const Site& site, const auto& u) {
      (factor * (p.F.derivative(u.centre) - diffusion.laplacian(u))).store(out + site.offset);
    };
  }
};

template <class T>
struct ConservedRate {
  Problem<T> p;
  Grid grid;

  template <int D>
  __device__ auto member(Index m) const {
    return [flux = Diffusion<T, D>(grid, p.mobility[m]), out = p.vector(p.at.new_rate(), m)](
               const Site& site, const auto& around) { flux.laplacian(around).store(out + site.offset); };
  }
};

template <class T>
struct AddMass {
  Stack<T> vector;
  ChebyshevVectors at;

  __device__ void operator()(Index m, Index i, MassBalance& balance) const {
    const double new_u = vector(at.new_state(), m)[i], change = new_u - vector(at.state, m)[i];
    balance.include({change, change * change, {new_u, new_u}});
  }
};

template <class T>
struct CorrectMass {
  Field<T> new_u;
  const MassBalance* balances;
  Index points;

  __device__ void operator()(Index m, Index i) const {
    const MassCorrection<T> correction(balances[m], points);
    if (i < correction.count) new_u[m][correction.point(i)] += correction.amount;
  }
};

template <class T>
struct AddPoint {
  Stack<T> vector;
  ChebyshevVectors at;
  StepLengths h;

  __device__ void operator()(Index m, Index i, PointTotals& totals) const {
    const T* const new_u = vector(at.new_state(), m);
    const T change = new_u[i] - vector(at.state, m)[i];
    const double error =
                     chebyshev_error(T(h[m]), change, vector(at.rate(), m)[i], vector(at.new_rate(), m)[i]),
                 value = new_u[i] - new_u[0];
    totals.include({error * error, change, value, value * value, {new_u[i], new_u[i]}, {error, error}});
  }
};

template <class T>
struct Measure {
  const PointTotals* totals;
  Field<const T> new_u;
  Index points;

  __device__ Measures operator()(Index m) const { return totals[m].measures(points, *new_u[m]); }
};

// Members with as many stages share their coefficients.
const ChebyshevStep* upload_steps(Device& device, std::span<const ChebyshevStep> steps) {
  std::map<int, const double*> rows;
  std::vector<ChebyshevStep> copies(steps.begin(), steps.end());
  for (ChebyshevStep& step : copies) {
    const double*& row = rows[step.stages];
    if (!row && step.stages) row = upload(device, step.coefficients, step.coefficient_count(step.stages));
    step.coefficients = row;
  }
  return upload(device, copies.data(), Index(copies.size()));
}

}  // namespace

template <class T>
void StepKernels<T>::chebyshev_step(const Launch& launch, std::span<const ChebyshevStep> steps,
                                    Stack<T> vector, ChebyshevVectors at, const GradientFlow& flow,
                                    Measures* measures) {
  Device device(launch);
  const Grid grid = launch.grid.squeezed(), linear = grid.homogeneous(), closed = without_flux(grid);
  const Index points = grid.points();
  std::vector<double> lengths;
  int most_stages = 0;
  for (const ChebyshevStep& step : steps)
    lengths.push_back(step.h), most_stages = std::max(most_stages, step.stages);
  const Members members(device, launch.members, {lengths.data(), 1});
  const Problem<T> p{upload_steps(device, steps),    vector, at, flow.mobility, flow.kappa,
                     AnyPotential<T>(flow.potential)};
  const auto stencil = [&](int of, const auto& job) {
    Walker<T>(device, job.grid, launch.members).map(vector[of], job, {vector[0], vector[1]});
  };

  for (int j = 2; j <= most_stages; ++j) {
    if (flow.conserved) {
      stencil(at.difference(j - 1), RunStage<T, Stencil::p_change>{p, linear, j});
      stencil(at.p_change(), RunStage<T, Stencil::conserved_stage>{p, closed, j});
    } else {
      stencil(at.difference(j - 1), RunStage<T, Stencil::local_stage>{p, linear, j});
    }
    device.progress();
  }
  const Field<T> new_u = vector[at.new_state()];
  if (flow.conserved) {
    const MassBalance* const balances = members.total_each<MassBalance>(points, AddMass<T>{vector, at});
    members.for_each(points, CorrectMass<T>{new_u, balances, points});
  }
  stencil(at.new_state(), NewChemicalPotential<T>{p, grid, flow.conserved});
  if (flow.conserved) stencil(at.new_p(), ConservedRate<T>{p, closed});
  members.rest(vector, at.state, points);
  if (!measures) return;
  const PointTotals* const totals =
      members.total_each<PointTotals>(points, AddPoint<T>{vector, at, members.h});
  members.report(Measure<T>{totals, new_u, points}, measures);
}

template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
