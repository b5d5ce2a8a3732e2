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

/// The arguments of a remote call. Only Python callers pass keywords.
struct CallArguments {
  Values positional;
  std::vector<std::pair<std::string, Value>> keywords;
};

/// A function that can be served for remote calls. It wraps a C++ function, converts the arguments
/// that arrive to the types of its parameters, and converts its result to a Value.
class Handler {
 public:
  Handler() = default;

  /// Wraps a function whose parameters and result convert to and from a Value (see value.h), or one
  /// that takes CallArguments. A lambda's parameters must not be `auto`.
  template <typename Function>
    requires(!std::same_as<Function, Handler>) &&
            requires(Function function) { std::function(function); }
  Handler(Function function)  // NOLINT(google-explicit-constructor): a lambda is a handler
      : body_(adapt(std::function(std::move(function)))) {}

  /// Returns whether the handler holds a function.
  explicit operator bool() const { return static_cast<bool>(body_); }
  /// Calls the function. If the arguments do not match its parameters, it throws an ArgumentError
  /// that says what was expected.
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

/// The options of Group::serve().
struct ServeOptions {
  /// If true, calls run one at a time, in the order in which they arrive. Otherwise each call runs
  /// on a thread of its own.
  bool ordered = false;
  /// How many calls may be running or waiting at once. The caller of a further one gets a
  /// RemoteError.
  int max_pending = 1024;
};

/// The options of Group::remote().
struct RemoteOptions {
  /// The member to call. In a group of two it defaults to the other member, and in any other group
  /// it is required.
  std::optional<Peer> peer;
  /// Replaces the group's timeout for each call.
  std::optional<Duration> timeout;
  /// Runs on the caller, and turns the arguments into those that are sent. It returns either a
  /// tuple of arguments or a single argument.
  Handler preprocess;
  /// Runs on the peer, and turns the function's result into the one that is sent back.
  Handler postprocess;
  /// How this rank serves the function.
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

/// One member's answer to Group::call_all(), which is either a result or an error.
template <typename T>
class Outcome {
 public:
  Outcome(Value value, std::exception_ptr error)
      : value_(std::move(value)), error_(std::move(error)) {}

  /// Returns whether the call succeeded.
  [[nodiscard]] bool ok() const { return !error_; }
  /// Returns the result, or throws the error if the call failed.
  T value() const {
    if (error_) std::rethrow_exception(error_);
    if constexpr (!std::is_void_v<T>) return from_value<T>(value_);
  }
  /// Returns the error, or null if the call succeeded.
  [[nodiscard]] std::exception_ptr error() const { return error_; }

 private:
  Value value_;
  std::exception_ptr error_;
};

}  // namespace rankmesh
