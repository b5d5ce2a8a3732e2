#pragma once

#include <gmock/gmock.h>

namespace rankmesh::test {

/// Matches a function that throws `Exception` with all of `phrases` in its message.
template <typename Exception, typename... Phrases>
auto Raises(const Phrases&... phrases) {  // NOLINT(readability-identifier-naming): a matcher
  return testing::ThrowsMessage<Exception>(
      testing::AllOf(testing::_, testing::HasSubstr(phrases)...));
}

}  // namespace rankmesh::test
