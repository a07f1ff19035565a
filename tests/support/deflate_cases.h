/* Cases in Deflate's formats. */
#ifndef THAW_TEST_DEFLATE_CASES_H
#define THAW_TEST_DEFLATE_CASES_H

#include "tests/support/cases.h"
#include "tests/support/deflate_streams.h"

static inline struct decode_case *cases_add_compressed(struct decode_cases *cases, struct sample plain,
                                                       struct deflate_coding coding)
{
    return cases_add(cases, (struct decode_case){
                                .format = coding.format, .input = deflate_compress(plain, coding), .plain = plain });
}

#endif
