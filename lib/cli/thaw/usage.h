#ifndef THAW_CLI_THAW_USAGE_H
#define THAW_CLI_THAW_USAGE_H

extern const char usage[];

#endif
