// Complex numbers over any number type.
#pragma once

#include "core/number.h"

namespace acfast {

template <class V>
struct Complex {
  V re, im;

  ACFAST_INLINE Complex operator+(const Complex& z) const { return {re + z.re, im + z.im}; }
  ACFAST_INLINE Complex operator-(const Complex& z) const { return {re - z.re, im - z.im}; }
  template <class T>
  ACFAST_INLINE Complex operator*(const Complex<T>& w) const {
    return {re * w.re - im * w.im, re * w.im + im * w.re};
  }
  template <class T>
  ACFAST_INLINE Complex scaled(T factor) const {
    return {re * factor, im * factor};
  }
  ACFAST_INLINE Complex conjugate() const { return {re, -im}; }
  ACFAST_INLINE Complex plus_i(const Complex& z) const { return {re - z.im, im + z.re}; }
  ACFAST_INLINE Complex minus_i(const Complex& z) const { return {re + z.im, im - z.re}; }

  // Exchanging the parts before and after a transform turns it into its inverse.
  template <bool Exchange>
  ACFAST_INLINE Complex exchanged() const {
    return Exchange ? Complex{im, re} : *this;
  }
};

}  // namespace acfast
