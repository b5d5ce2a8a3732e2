#pragma once

#include <concepts>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/comm/types/value.h"

namespace rankmesh {

using Values = std::vector<Value>;

/// The arguments of a remote call. Only Python passes keywords.
struct CallArguments {
  Values positional;
  std::vector<std::pair<std::string, Value>> keywords;
};

/// A function from arguments that travelled to a result that can.
class Handler {
 public:
  Handler() = default;

  /// From a function whose parameters and result convert (value.h), or that takes CallArguments. A
  /// lambda's parameters must not be `auto`.
  template <typename Function>
    requires(!std::same_as<Function, Handler>) &&
            requires(Function function) { std::function(function); }
  Handler(Function function)  // NOLINT(google-explicit-constructor): a lambda is a handler
      : body_(adapt(std::function(std::move(function)))) {}

  explicit operator bool() const { return static_cast<bool>(body_); }
  /// Throws ArgumentError, with what was expected, if the arguments do not fit.
  Value operator()(const CallArguments& arguments) const { return body_(arguments); }

 private:
  using Body = std::function<Value(const CallArguments&)>;

  [[noreturn]] static void refuse(const std::vector<std::string>& parameters,
                                  const CallArguments& arguments, const std::string& why = "");

  static Body adapt(Body body) { return body; }

  template <typename Result, typename... Parameters>
  static Body adapt(std::function<Result(Parameters...)> function) {
    return [function = std::move(function)](const CallArguments& arguments) -> Value {
      auto converted = convert<detail::Owned<std::remove_cvref_t<Parameters>>...>(arguments);
      if constexpr (std::is_void_v<Result>) {
        std::apply(function, std::move(converted));
        return {};
      } else {
        return to_value(std::apply(function, std::move(converted)));
      }
    };
  }

  template <typename... Parameters>
  static std::tuple<Parameters...> convert(const CallArguments& arguments) {
    if (arguments.positional.size() != sizeof...(Parameters) || !arguments.keywords.empty())
      refuse({detail::type_name<Parameters>()...}, arguments);
    std::size_t read = 0;
    [[maybe_unused]] const auto next = [&]() -> const Value& {
      return arguments.positional[read++];
    };
    try {
      return {from_value<Parameters>(next())...};
    } catch (const MismatchError& error) {
      refuse({detail::type_name<Parameters>()...}, arguments,
             "; in argument " + std::to_string(read) + ", " + error.what());
    }
  }

  Body body_;
};

struct ServeOptions {
  /// One call at a time, in order of arrival. Otherwise each call has a thread of its own.
  bool ordered = false;
  /// How many calls may be running or waiting. One more is an error to its caller.
  int max_pending = 1024;
};

struct RemoteOptions {
  std::optional<Peer> peer;  ///< unset for the other member of a group of two
  std::optional<Duration> timeout;
  /// Runs on the caller, from the arguments to those that travel: a tuple of them, or the only one.
  Handler preprocess;
  /// Runs on the peer, from the function's result to the one that travels.
  Handler postprocess;
  ServeOptions serve;
};

namespace detail {

struct Deduced;

template <typename Result, typename Object, typename... Parameters>
auto bind_method(Result (Object::*method)(Parameters...), Object* object) {
  return std::function<Result(Parameters...)>(std::bind_front(method, object));
}

template <typename Result, typename Object, typename... Parameters>
auto bind_method(Result (Object::*method)(Parameters...) const, const Object* object) {
  return std::function<Result(Parameters...)>(std::bind_front(method, object));
}

}  // namespace detail

/// What one member made of a call_all.
template <typename T>
class Outcome {
 public:
  Outcome(Value value, std::exception_ptr error)
      : value_(std::move(value)), error_(std::move(error)) {}

  [[nodiscard]] bool ok() const { return !error_; }
  /// The result, or throws the error.
  T value() const {
    if (error_) std::rethrow_exception(error_);
    if constexpr (!std::is_void_v<T>) return from_value<T>(value_);
  }
  [[nodiscard]] std::exception_ptr error() const { return error_; }

 private:
  Value value_;
  std::exception_ptr error_;
};

}  // namespace rankmesh
