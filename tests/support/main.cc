#include <nss.h>

#include <gmock/gmock.h>

int main(int argc, char** argv) {
  // c10d would ask a name server about every connection to a store, which can take seconds.
  __nss_configure_lookup("hosts", "files");
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
